"""The `verify` step: the installed torch is the one asked for, with the manifest's MPI."""

from __future__ import annotations

from dataclasses import replace

from buildkit.checks.installed_torch import describe_torch, refuse_damaged, verify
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
        refuse_damaged(build)
        if ctx.verifies_on_ranks:
            report.detail = "no file is missing; the ranks check torch and its MPI"
            return ctx
        facts = describe_torch(build, ctx.runner(report.log))
        verified = verify(build, facts)
        ctx.run.backend, report.detail = verified.backend, verified.summary
        return replace(ctx, gpus=facts["gpus"])
