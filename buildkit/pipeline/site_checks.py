"""Runs the checks of `doctor`, by themselves or as part of a build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from buildkit.checks.doctor import CHECKS, Check, refuse_unknown_checks
from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.known_source import known_source
from buildkit.checks.doctor.runner import examine
from buildkit.checks.doctor.verdict import Verdict
from buildkit.errors import BuildkitError, PreflightError
from buildkit.pipeline.autodetect import autodetect, awaits_mpi
from buildkit.pipeline.events import Reporter
from buildkit.process import Runner
from buildkit.site.layout import layout_of
from buildkit.site.manifest import Manifest
from buildkit.site.model import Site
from buildkit.source.patches import read_series
from buildkit.toolchain.host_probe import probe_host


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
    refuse_bad_input(host_probe.site, skip)
    host_probe = autodetect(host_probe, layout, reporter)
    ctx = CheckContext(
        host_probe,
        layout,
        known_source(host_probe.site, layout),
        awaits_mpi=awaits_mpi(host_probe),
        image=image,
    )
    return examine(ctx, CHECKS, [*skip, *host_probe.site.doctor.skip])


def refuse_bad_input(site: Site, skip: Sequence[str], *, is_pinned: bool = False) -> None:
    """`is_pinned` says that the patches' texts come from a lock file."""
    refuse_unknown_checks(skip, "--skip")
    refuse_unknown_checks(site.doctor.skip, "doctor.skip")
    for series in site.patches:
        if "${" not in series and not is_pinned:
            read_series(series)


def run_checks(
    ctx: CheckContext, checks: Sequence[Check], skip: Sequence[str], log: Path, reporter: Reporter
) -> dict[str, Verdict]:
    """Logs each verdict and reports each warning, except those that `log` has already."""
    verdicts = examine(ctx, checks, [*skip, *ctx.site.doctor.skip])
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
        # If the disk is full, the verdicts report that along with every other failure.
        refuse_failures(verdicts)
        raise
    return verdicts


def refuse_failures(
    verdicts: Mapping[str, Verdict], unskippable: Sequence[BuildkitError] = ()
) -> None:
    """Raises one error that holds every failure, each with its fix."""
    failed = {name: verdict for name, verdict in verdicts.items() if verdict.status == "fail"}
    told = " ".join(verdict.detail for verdict in verdicts.values())
    lines = [f"{name}: {verdict.detail}\n  fix: {verdict.fix}" for name, verdict in failed.items()]
    lines += [f"{e.message}\n  fix: {e.fix}" for e in unskippable if e.message not in told]
    if lines:
        heading = [f"{len(lines)} problems."] if len(lines) > 1 else []
        flags = " ".join(
            f"--skip {name}"
            for name, verdict in failed.items()
            if not any(error.message in verdict.detail for error in unskippable)
        )
        advice = f"If a check is wrong about this machine, leave it out: {flags}"
        raise PreflightError("\n".join([*heading, *lines]), fix=advice if flags else "")
