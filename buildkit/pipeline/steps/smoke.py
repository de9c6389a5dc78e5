"""The `smoke` step: two ranks sum tensors, and then use each extra."""

from __future__ import annotations

import contextlib
import os
import shlex
from pathlib import Path
from typing import Any

from buildkit import shipped
from buildkit.checks.installed_torch import Verified, describe_torch, verify
from buildkit.errors import BuildkitError, ProofError
from buildkit.extras.proof import check_extras
from buildkit.launch.proof import smoke
from buildkit.machine.environment import Environment
from buildkit.pipeline.contexts import ProofContext
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.process import Runner
from buildkit.schedulers.allocation import current_allocation
from buildkit.site.model import Site
from buildkit.store.runs import Proof

_FAULTS = """'"exact": false|"host_copies": [1-9]'"""
_BOTH_RANKS_SUMMED = f"""[ "$(grep '"ranks": 2' smoke.log | grep -cvE {_FAULTS})" = 2 ]"""


class Smoke(Step[ProofContext]):
    name, exit_code = "smoke", ProofError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        device = {"none": "CPU", "auto": "GPU or CPU"}.get(site.gpu.vendor, "GPU")
        return f"two-rank {device} allreduce through {Path(site.launch.launcher).name}"

    def shell(self, script: ScriptWriter) -> list[str]:
        launch = script.site.launch
        lines = script.exports(launch.env)
        words = map(script.word, [launch.launcher, "-n", "2", *script.redactor.data(launch.args)])
        program = f"python {shlex.quote(str(shipped.PAYLOAD / 'run.py'))} allreduce"
        device = "cpu" if script.site.gpu.vendor in ("none", "auto") else "gpu"
        return [*lines, f"{' '.join(words)} {program} {device} | tee smoke.log", _BOTH_RANKS_SUMMED]

    def run(self, ctx: ProofContext, report: StepReport) -> ProofContext:
        request, runner = ctx.request, ctx.runner(report.log)
        launch, environment = request.site.launch, request.environment
        if ctx.verifies_on_ranks:
            proof, verified = _smoke_and_verify(ctx, runner)
            ctx.run.backend, loaded = verified.backend, f"; {verified.summary}"
        else:
            proof = smoke(request.build, launch, environment, runner, gpus_here=ctx.gpus)
            loaded = ""
        extras = check_extras(request.build, proof, runner, launch.timeout)
        ctx.run.proof, report.detail = proof, _describe(proof, environment) + loaded + extras
        if proof.lacks:
            ctx.reporter.note(
                f"The source's own MPI backend cannot reduce with {' or '.join(proof.lacks)}. "
                "buildkit's backend can: set build.backend to buildkit, and build again."
            )
        return ctx


def _smoke_and_verify(ctx: ProofContext, runner: Runner) -> tuple[Proof, Verified]:
    """Imports torch on this host too only if the ranks fail, or report something unexpected."""
    build, launch, environment = ctx.request.build, ctx.request.site.launch, ctx.request.environment
    ranks: list[dict[str, Any]] = []
    try:
        proof = smoke(build, launch, environment, runner, gpus_here=0, on_torch=ranks.append)
    except BuildkitError:
        # If this fails too, its error is the likelier cause.
        ctx.run.backend = verify(build, describe_torch(build, runner)).backend
        raise
    if len(ranks) == 2 and ranks[0] == ranks[1]:
        # Another node may have the same MPI at another path, so this host has the last word.
        with contextlib.suppress(ProofError):
            return proof, verify(build, ranks[0])
    return proof, verify(build, describe_torch(build, runner))


def _describe(proof: Proof, environment: Environment) -> str:
    facts = [proof.device, proof.placement, *(["as root"] if os.geteuid() == 0 else [])]
    if len(os.sched_getaffinity(0)) < 2 and not current_allocation(environment.environ):
        facts.append("more ranks than cores")
    if proof.gpu_aware:
        is_confirmed = proof.gpu_aware == "yes"
        facts.append(f"the MPI {'confirms' if is_confirmed else 'cannot report'} GPU support")
    return f"2 ranks summed 8 B and 64 MiB exactly ({', '.join(facts)})"
