"""The list of checks that `doctor` prints."""

from collections import Counter
from collections.abc import Mapping

from rich.text import Text

from buildkit.checks.doctor.verdict import Verdict
from buildkit.cli.render.output import console, fix_line

#: In the order shown.
_STYLES = {"fail": "bold red", "warn": "yellow", "not tested": "dim", "pass": "green"}


def print_verdicts(site: str, verdicts: Mapping[str, Verdict]) -> None:
    out, width = console(), max(map(len, verdicts))
    indent = "\n" + " " * (width + 14)
    failed = [name for name, verdict in verdicts.items() if verdict.status == "fail"]
    # After a failure, most of these only say that they need the part that failed.
    folded = [n for n, v in verdicts.items() if failed and v.status == "not tested" and not v.fix]
    for status, style in _STYLES.items():
        for name, verdict in verdicts.items():
            if verdict.status == status and name not in folded:
                text = verdict.detail + (f"\n{fix_line(verdict.fix)}" if verdict.fix else "")
                text = text.encode(errors="replace").decode().replace("\n", indent)
                out.print(Text.assemble((f"{status:<10}", style), f"  {name:<{width}}  {text}"))
        if status == "not tested" and folded:
            advice = "Fix the failures and run `doctor` again; --json gives each reason."
            out.print(Text.assemble((status, style), f"  {', '.join(folded)}. {advice}"))
    counts: Counter[str] = Counter(verdict.status for verdict in verdicts.values())
    # The failures are named again, because the rows may have scrolled off the screen.
    names = {"fail": f" ({', '.join(failed)})"}
    summary = ", ".join(f"{counts[s]} {s}{names.get(s, '')}" for s in _STYLES if s in counts)
    out.print(f"\n{site}: {summary}.", style="bold")
