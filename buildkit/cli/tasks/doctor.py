"""`doctor`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from invoke.context import Context
from invoke.exceptions import Exit
from rich.text import Text

from buildkit.cli.command import command, open_site
from buildkit.cli.output import console, print_json
from buildkit.errors import PreflightError

if TYPE_CHECKING:
    from buildkit.checks.doctor import Verdict

#: In the order shown, so that what matters most stays on the screen.
_STYLES = {"pass": "green", "not tested": "dim", "warn": "yellow", "fail": "bold red"}


@command(
    skip="Leave out the check of this name. Repeatable.",
    container="Also check that the site's MPI can start the one in this image.",
)
def doctor(
    _: Context,
    site: str = "",
    set_: Sequence[str] = (),
    ref: str = "",
    source: str = "",
    strategy: str = "",
    skip: Sequence[str] = (),
    container: str = "",
    json_: bool = False,
) -> None:
    """Try a site's compilers, MPI, launcher and storage, and list all that would stop a build.

    Example: buildkit doctor --site vista --skip quota
    """
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.pipeline.site_checks import examine_site

    manifest = open_site(site, set_, ref=ref, source=source, strategy=strategy)
    reporter = ConsoleReporter(console(stderr=json_))
    verdicts = examine_site(manifest, os.environ, skip, reporter, container or None)
    if json_:
        checks = [
            {"name": name, "status": v.status, "detail": v.detail, "fix": v.fix, "output": v.output}
            for name, v in verdicts.items()
        ]
        print_json({"site": manifest.name, "checks": checks})
    else:
        _print_verdicts(manifest.name, verdicts)
    if any(verdict.status == "fail" for verdict in verdicts.values()):
        raise Exit(code=PreflightError.exit_code)


def _print_verdicts(site: str, verdicts: Mapping[str, Verdict]) -> None:
    out, width = console(), max(map(len, verdicts))
    indent = "\n" + " " * (width + 14)
    for status, style in _STYLES.items():
        for name, verdict in verdicts.items():
            if verdict.status == status:
                text = verdict.detail + (f"\nfix: {verdict.fix}" if verdict.fix else "")
                text = text.encode(errors="replace").decode().replace("\n", indent)
                out.print(Text.assemble((f"{status:<10}", style), f"  {name:<{width}}  {text}"))
    counts: Counter[str] = Counter(verdict.status for verdict in verdicts.values())
    summary = ", ".join(f"{counts[s]} {s}" for s in reversed(_STYLES) if s in counts)
    out.print(f"\n{site}: {summary}.", style="bold")
