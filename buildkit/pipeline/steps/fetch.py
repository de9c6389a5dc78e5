"""The `fetch` step: pin all inputs in a lock file. Only this step needs a network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from buildkit.checks.doctor import CHECKS
from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.known_source import KnownSource
from buildkit.checks.doctor.minimums import refuse_old_tools, tool_versions
from buildkit.errors import PreflightError, SourceError
from buildkit.lock.lockfile import LockFile
from buildkit.lock.secrets import with_secret_digests, without_secret_values
from buildkit.pipeline.contexts import LockContext
from buildkit.pipeline.pins import checks_minimums, lock_for_host, pin_inputs
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.site_checks import refuse_failures, run_checks
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.strategies import strategy_of
from buildkit.process import Runner
from buildkit.site.model import Site
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.addresses import without_credentials
from buildkit.source.kinds import read_source_file
from buildkit.source.patches import as_patched
from buildkit.source.project import Project


class Fetch(Step[LockContext]):
    """Locking has two stages. The login node pins the source, the patches and the packages. The
    node that compiles adds its toolchain, because its compilers may differ from the login node's.
    """

    name, exit_code = "fetch", SourceError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        return strategy_of(site).fetches(site)

    def shell(self, script: ScriptWriter) -> list[str]:
        site, source = script.site, script.site.source.fallback or script.site.source
        return [
            'cd "$(mktemp -d "$PWD/pytorch-build.XXXXXX")"',
            f"{script.word(site.python or 'python3')} -m venv venv",
            ". venv/bin/activate",
            *(_source_lines(source, script.word) if site.needs_source else ["mkdir pytorch"]),
            "cd pytorch",
        ]

    def run(self, ctx: LockContext, report: StepReport) -> LockContext:
        pinned = ctx.prior.pinned or pin_inputs(ctx, report.log)
        lock = lock_for_host(pinned, ctx.host, ctx.prior.as_built)
        lock = without_secret_values(with_secret_digests(lock, ctx.host, ctx.layout), ctx.host)
        lock.save(ctx.run.folder / "lock.json")
        report.detail = f"PyTorch {lock.release}, {lock.source}"
        _check_against_source(ctx, lock)
        return replace(ctx, lock=lock)


def _check_against_source(ctx: LockContext, lock: LockFile) -> None:
    """Runs again those of preflight's checks that read the source."""
    host, options = ctx.host, ctx.options
    access = Access(ctx.layout.cache, Runner(host.environment.runner().env), offline=True)
    project = Project(lambda path: read_source_file(lock.source, access, path))
    if (pinned := ctx.prior.pinned) and pinned.toolchain.python.abi != lock.toolchain.python.abi:
        raise PreflightError(
            f"The packages were pinned for Python {pinned.toolchain.python.version}, but this node "
            f"has Python {lock.toolchain.python.version}.",
            fix="Set `python` to a module's Python or to a path that every node has.",
        )
    if ctx.prior.pinned and checks_minimums(ctx):  # The login node checked only its own tools.
        patched = Project(as_patched(project.read, lock.patches, access))
        refuse_old_tools(host, patched, tool_versions(host, lock.variables))
    check_ctx = CheckContext(host, ctx.layout, KnownSource(lock.release, project), options.offline)
    will_compile = "configure" in ctx.wanted
    checks = [c for c in CHECKS if c.reads_source and (will_compile or not c.is_for_compile)]
    log = ctx.run.logs / "preflight.log"
    refuse_failures(run_checks(check_ctx, checks, options.skip, log, ctx.reporter))


def _source_lines(source: Source, word: Callable[[str], str]) -> list[str]:
    location = word(without_credentials(source.location))
    if source.git:
        refs = (source.ref, *source.ref_fallbacks) if source.ref else ()
        checkouts = " || ".join(f"git -C pytorch checkout {word(ref)} --" for ref in refs)
        # Some login nodes allow a user only 100 threads.
        return [
            f"git -c pack.threads=2 clone -- {location} pytorch",
            *([checkouts] if checkouts else []),
            "git -C pytorch -c pack.threads=2 submodule update --init --recursive --jobs 4",
        ]
    if source.path:
        return [f"cp -a {location}/. pytorch"]
    if source.debian:
        return [f"apt-get source --download-only {location}", "dpkg-source -x ./*.dsc pytorch"]
    return [
        f"{'cp' if source.location.startswith('/') else 'curl -fL'} {location} "
        f"{'' if source.location.startswith('/') else '-o '}archive",
        f"echo '{source.sha256}  archive' | sha256sum --check",
        "mkdir pytorch",
        "tar -xf archive -C pytorch --strip-components=1",
    ]
