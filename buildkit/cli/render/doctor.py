"""The list of checks that `doctor` prints."""

from collections import Counter
from collections.abc import Mapping

from rich.text import Text

from buildkit.checks.doctor.verdict import Verdict
from buildkit.cli.render.output import console

#: In the order shown. Failures come last, so that they stay on the screen.
_STYLES = {"pass": "green", "not tested": "dim", "warn": "yellow", "fail": "bold red"}


def print_verdicts(site: str, verdicts: Mapping[str, Verdict]) -> None:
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
