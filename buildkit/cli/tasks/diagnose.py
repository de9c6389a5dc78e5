import dataclasses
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


@command(
    log="A log, a .gz, a folder of logs, or - for standard input.",
    bundle="A bundle, whose facts are read as well as its logs. --log takes one too.",
    rules="A file of further rules. Repeatable.",
    site="Also use the rules that this site's manifest lists.",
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
    from buildkit.checks.diagnose import diagnose as find_causes
    from buildkit.checks.diagnose.finding import UNKNOWN
    from buildkit.payload.collector_parts.bundle_format import is_bundle

    if log and bundle:
        raise InputError("--log and --bundle do not go together.", fix="Use one of them.")
    if not log and not bundle:
        raise InputError("No log was given.", fix="Add --log FILE, or --log - to read a pipe.")
    has_site = site or os.environ.get("BUILDKIT_SITE")
    listed = open_site(site).resolve(os.environ)[0].rules if has_site else ()
    extra = [Path(path).expanduser() for path in (*listed, *rules)]
    path = Path(log or bundle).expanduser()
    if bundle or is_bundle(path):
        from buildkit.support.bundle import open_bundle
        from buildkit.support.diagnosis import diagnose_bundle

        with open_bundle(path) as opened:
            findings = diagnose_bundle(opened, extra)
    else:
        findings = find_causes(sys.stdin.buffer if log == "-" else path, extra)
    if json_:
        print_json({"findings": [dataclasses.asdict(finding) for finding in findings]})
        return
    out = console()
    findings[1:] = [finding for finding in findings[1:] if finding.cause != UNKNOWN]
    for index, finding in enumerate(findings[:_FINDINGS_SHOWN]):
        out.print("\nAlso:\n" if index else "", end="")
        show_finding(out, finding)
    if len(findings) > _FINDINGS_SHOWN:
        out.print(f"\n--json lists {len(findings) - _FINDINGS_SHOWN} more.")
    elif not findings:
        out.print(f"No failure was found in this {'bundle' if bundle else 'log'}.")
