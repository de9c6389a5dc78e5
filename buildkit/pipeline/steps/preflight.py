"""The `preflight` step: refuse a build that cannot succeed, before anything is fetched."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from buildkit.checks.doctor import CHECKS
from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.known_source import known_source
from buildkit.errors import PreflightError
from buildkit.machine.modules import FIND_MODULE_COMMAND
from buildkit.mpi.detection import presumed_family
from buildkit.pipeline.autodetect import autodetect, awaits_mpi, install_mpi_wheel, needs_mpi_wheel
from buildkit.pipeline.contexts import LockContext
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.site_checks import refuse_bad_input, refuse_failures, run_checks
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.site.model import Site

_CRAY_LIBRARY_PATH = """\
[ -z "${CRAY_LD_LIBRARY_PATH:-}" ] ||
    export LD_LIBRARY_PATH=$CRAY_LD_LIBRARY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"""


class Preflight(Step[LockContext]):
    name, exit_code = "preflight", PreflightError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        return "check the modules, compilers, MPI and toolkit"

    def shell(self, script: ScriptWriter) -> list[str]:
        site, word = script.site, script.word
        lines = _load_modules(script) if site.modules else []
        if home := site.mpi.home:
            libraries = f"{home}/lib:{home}/lib64"
            # CPATH and LIBRARY_PATH are for a relocated MPI, whose wrappers name stale folders.
            paths = {"PATH": f"{home}/bin", "LD_LIBRARY_PATH": libraries}
            lines += script.exports(paths | {"CPATH": f"{home}/include", "LIBRARY_PATH": libraries})
        cc = site.mpi.cc or presumed_family(site).c_wrapper
        cxx = site.mpi.cxx or ("CC" if cc == "cc" else "mpicxx".join(cc.rsplit("mpicc", 1)))
        if site.mpi.build != "openmpi":
            lines += [f"mpicc=$(command -v {word(cc)})", f"mpicxx=$(command -v {word(cxx)})"]
        return [*lines, *script.exports(script.build_variables)]

    def run(self, ctx: LockContext, report: StepReport) -> LockContext:
        host, layout, options = ctx.host, ctx.layout, ctx.options
        refusals = ctx.scheduler_refusals()
        is_pinned = bool(ctx.prior.pinned or ctx.prior.repeat)
        refuse_bad_input(host.site, options.skip, is_pinned=is_pinned)
        host = autodetect(host, layout, ctx.reporter)
        if needs_mpi_wheel(host) and len(host.problems) == 1:
            offline, carried = options.offline, options.carried
            install_mpi_wheel(host, layout, report.log, offline=offline, carried=carried)
            host = autodetect(host, layout, ctx.reporter)
        ctx = replace(ctx, host=host)
        check_host(ctx, report.log, refusals)
        if host.mpi_recipe and not host.mpi:
            report.detail = "the checks of the MPI follow its compile"
        else:
            mpi, python = host.toolchain().mpi, host.toolchain().python
            report.detail = f"{mpi.flavor} {mpi.version}, Python {python.version}"
        return ctx


def check_host(ctx: LockContext, log: Path, refusals: Sequence[PreflightError] = ()) -> None:
    host, layout, options = ctx.host, ctx.layout, ctx.options
    source, awaits = known_source(host.site, layout), awaits_mpi(host)
    is_only_step = options.until == Preflight.name
    will_prove = "smoke" in ctx.wanted or is_only_step
    check_ctx = CheckContext(host, layout, source, options.offline, awaits, will_prove)
    will_compile = "configure" in ctx.wanted or is_only_step
    checks = [check for check in CHECKS if will_compile or not check.is_for_compile]
    verdicts = run_checks(check_ctx, checks, options.skip, log, ctx.reporter)
    # A missing part fails the build, also when the check that reports on it was left out.
    missing = [error for part, error in host.problems.items() if not (part == "mpi" and awaits)]
    refuse_failures(verdicts, [*missing, *refusals])


def _load_modules(script: ScriptWriter) -> list[str]:
    # A module for the site's own MPI may set MPI_HOME too, and must not replace the user's.
    kept = {v.name: f"buildkit_{v.name}" for v in script.unset if v.key.startswith("mpi.")}
    return [
        FIND_MODULE_COMMAND.rstrip(),
        *(f"{copy}=${{{name}:-}}" for name, copy in kept.items()),
        *(" ".join(["module", *map(script.word, shlex.split(one))]) for one in script.site.modules),
        *(f"{name}=${{{copy}:-${{{name}:-}}}}" for name, copy in kept.items()),
        _CRAY_LIBRARY_PATH,
    ]
