"""The `preflight` step: refuse a build that cannot succeed, before anything is fetched."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from buildkit.checks.doctor import (
    CHECKS,
    Check,
    CheckContext,
    KnownSource,
    Verdict,
    examine,
    known_source,
    refuse_unknown_checks,
)
from buildkit.errors import PreflightError
from buildkit.lock.lockfile import LockFile
from buildkit.pipeline.autodetect import adapt, install_mpi_wheel, needs_mpi_wheel
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.options import BuildOptions
from buildkit.process import Runner
from buildkit.site.layout import Layout, layout_of
from buildkit.site.manifest import Manifest
from buildkit.source.access import Access
from buildkit.source.kinds import read_source_file
from buildkit.source.patches import read_series
from buildkit.source.project import Project
from buildkit.toolchain.host_probe import HostProbe, probe_host


def examine_site(
    manifest: Manifest,
    environ: Mapping[str, str],
    skip: Sequence[str],
    reporter: Reporter,
    image: str | None = None,
) -> dict[str, Verdict]:
    """`doctor` by itself: every check, and nothing written."""
    host_probe = probe_host(manifest, environ)
    layout = layout_of(manifest.name, host_probe.site, environ)
    _refuse_bad_input(host_probe, skip)
    adapt(host_probe, layout, reporter)
    case = CheckContext(
        host_probe,
        layout,
        known_source(host_probe.site, layout),
        awaits_mpi=needs_mpi_wheel(host_probe),
        image=image,
    )
    return examine(case, CHECKS, [*skip, *host_probe.site.doctor.skip])


def preflight(
    host_probe: HostProbe,
    layout: Layout,
    options: BuildOptions,
    log: Path,
    reporter: Reporter,
    refusals: Sequence[PreflightError] = (),
) -> str:
    """Returns a line on what was found. `refusals` are reported along with the checks' own."""
    _refuse_bad_input(host_probe, options.skip, is_pinned=options.repeat is not None)
    if needs_mpi_wheel(host_probe) and len(host_probe.problems) == 1:
        install_mpi_wheel(host_probe, layout, log, offline=options.offline, carried=options.carried)
    adapt(host_probe, layout, reporter)
    source = known_source(host_probe.site, layout)
    will_prove = options.includes("smoke") or options.until == "preflight"
    case = CheckContext(
        host_probe, layout, source, options.offline, needs_mpi_wheel(host_probe), will_prove
    )
    verdicts = _examine(case, CHECKS, options, log, reporter)
    # No build goes without a part, also when the check that reports on it was left out.
    told = " ".join(verdict.detail for verdict in verdicts.values())
    unskippable = [
        Verdict("fail", error.message, error.fix)
        for part, error in host_probe.problems.items()
        if error.message not in told and not (part == "mpi" and case.awaits_mpi)
    ]
    unskippable += [Verdict("fail", error.message, error.fix) for error in refusals]
    _refuse(verdicts, unskippable)
    toolchain = host_probe.toolchain()
    return f"{toolchain.mpi.flavor} {toolchain.mpi.version}, Python {toolchain.python.version}"


def check_fetched(
    host_probe: HostProbe,
    layout: Layout,
    options: BuildOptions,
    lock: LockFile,
    log: Path,
    reporter: Reporter,
) -> None:
    """Runs again the checks that read the source. Given preflight's log, it repeats no warning."""
    access = Access(layout.cache, Runner(host_probe.environment.runner().env), offline=True)
    project = Project(lambda path: read_source_file(lock.source, access, path))
    case = CheckContext(host_probe, layout, KnownSource(lock.release, project), options.offline)
    checks = [check for check in CHECKS if check.reads_source]
    _refuse(_examine(case, checks, options, log, reporter))


def _refuse_bad_input(
    host_probe: HostProbe, skip: Sequence[str], *, is_pinned: bool = False
) -> None:
    refuse_unknown_checks(skip, "--skip")
    refuse_unknown_checks(host_probe.site.doctor.skip, "doctor.skip")
    for series in host_probe.site.patches:
        if "${" not in series and not is_pinned:
            read_series(series)


def _examine(
    case: CheckContext,
    checks: Sequence[Check],
    options: BuildOptions,
    log: Path,
    reporter: Reporter,
) -> dict[str, Verdict]:
    wants_all = options.includes("configure") or options.until == "preflight"
    chosen = [check for check in checks if wants_all or not check.is_for_compile]
    verdicts = examine(case, chosen, [*options.skip, *case.site.doctor.skip])
    earlier = log.read_text(errors="replace") if log.is_file() else ""
    entries = []
    for name, verdict in verdicts.items():
        line = f"{name}: {verdict.status}: {verdict.detail}"
        if line not in earlier:
            entries += [line, verdict.fix and f"  fix: {verdict.fix}", verdict.output]
            if verdict.status == "warn":
                reporter.note(f"{name}: {verdict.detail} {verdict.fix}")
    try:
        Runner({}, log).note("\n".join(filter(None, entries)))
    except OSError:
        _refuse(verdicts)  # A full disk is among them, and must not hide the rest.
        raise
    return verdicts


def _refuse(verdicts: Mapping[str, Verdict], unskippable: Sequence[Verdict] = ()) -> None:
    """Raises one error that holds every failure, each with its fix."""
    failed = [(f"{name}: ", v) for name, v in verdicts.items() if v.status == "fail"]
    problems = [*failed, *(("", verdict) for verdict in unskippable)]
    if problems:
        lines = [f"{label}{verdict.detail}\n  fix: {verdict.fix}" for label, verdict in problems]
        heading = [f"{len(lines)} problems."] if len(lines) > 1 else []
        advice = "If a check is wrong about this machine, leave it out with --skip NAME."
        raise PreflightError("\n".join([*heading, *lines]), fix=advice if failed else "")
