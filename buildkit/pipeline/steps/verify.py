"""The `verify` step: the installed torch is the one asked for, with the manifest's MPI."""

from __future__ import annotations

from dataclasses import replace

from buildkit.checks.installed_torch import verify
from buildkit.errors import ProofError
from buildkit.pipeline.contexts import ProofContext
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.releases.repair import repair
from buildkit.site.model import Site


class Verify(Step[ProofContext]):
    name, exit_code = "verify", ProofError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        return "which MPI backend answers, the libmpi loaded, GPU architectures"

    def run(self, ctx: ProofContext, report: StepReport) -> ProofContext:
        build = ctx.request.build
        if ctx.checks_contents and (repaired := repair(build, ctx.request.layout)):
            ctx.reporter.note(repaired)
        verified = verify(build, ctx.runner(report.log))
        ctx.run.backend, report.detail = verified.backend, verified.summary
        return replace(ctx, gpus=verified.gpus)
