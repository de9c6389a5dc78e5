import os
import sys
from collections.abc import Sequence
from pathlib import Path

from buildkit.cli.command import command
from buildkit.cli.flags import open_site
from buildkit.cli.render.failures import show_finding
from buildkit.cli.render.output import console, print_json
from buildkit.errors import InputError

_FINDINGS_SHOWN = 3
_OUTCOMES = {
    "succeeded": "The run reports success.",
    "failed": "The run failed.",
    "hung": "The run hung.",
    "cut off": "The run was cut off from outside.",
    "unknown": "Nothing says how the run ended: it may have finished, been killed, or be running.",
}


@command(
    log="A log, a .gz, a folder of logs, or - for standard input.",
    bundle="An archive from the `bundle` task. Its logs and its description of the machine are "
    "both read.",
    rules="A file of further rules. Repeatable.",
    site="Also use the rules that this site's manifest lists, and its current build's record.",
)
def diagnose(
    log: str = "",
    rules: Sequence[str] = (),
    site: str = "",
    json_: bool = False,
    bundle: str = "",
) -> None:
    """Find the root cause in any build or launch log, or in a bundle, and say how to fix it.

    Example: buildkit diagnose --log slurm-4211.out
    """
    from buildkit.checks.diagnose import report_on
    from buildkit.checks.diagnose.facts import facts_of_build, weigh
    from buildkit.payload.collector_parts.bundle_format import is_bundle
    from buildkit.store.builds import Builds
    from buildkit.store.site_lookup import locate_site

    if log and bundle:
        raise InputError("--log and --bundle cannot be combined.", fix="Use one of them.")
    if not log and not bundle:
        raise InputError("No log was given.", fix="Add --log FILE, or --log - to read a pipe.")
    has_site = site or os.environ.get("BUILDKIT_SITE")
    listed = open_site(site).resolve(os.environ)[0].rules if has_site else ()
    extra = [Path(path).expanduser() for path in (*listed, *rules)]
    path = Path(log or bundle).expanduser()
    if bundle or is_bundle(path):
        from buildkit.support.bundle import open_bundle
        from buildkit.support.diagnosis import report_on_bundle

        with open_bundle(path) as opened:
            report = report_on_bundle(opened, extra)
    else:
        report = report_on(sys.stdin.buffer if log == "-" else path, extra)
        # $BUILDKIT_SITE does not say that this log came from that site.
        builds = Builds(locate_site(open_site(site), os.environ)[1]) if site else None
        if builds and (build := builds.current()) and build.is_recorded:
            run = builds.last_proof(build)
            report = weigh(report, facts_of_build(build.record.lock, run.proof if run else None))
    if json_:
        print_json(report)
        return
    out, findings = console(), report.findings
    out.print(_OUTCOMES[report.outcome])
    for index, finding in enumerate(findings[:_FINDINGS_SHOWN]):
        out.print("\nAlso:\n" if index else "", end="")
        show_finding(out, finding)
    if len(findings) > _FINDINGS_SHOWN:
        out.print(f"\n--json lists {len(findings) - _FINDINGS_SHOWN} more.")
    elif not findings:
        out.print(f"No failure was found in this {'bundle' if bundle else 'log'}.")
