"""The groups of differences that `diff` prints."""

from collections.abc import Sequence

from buildkit.cli.render.output import console
from buildkit.support.comparison import Difference

_OTHERS_SHOWN = 12
_SHOWN_WIDTH = 300


def print_differences(found: Sequence[Difference], *, everything: bool = False) -> None:
    out = console()
    limits = {"likely": len(found), "other": _OTHERS_SHOWN, "noise": 0}
    headings = {"likely": "Likely to matter", "other": "Also different", "noise": "Noise"}
    if all(difference.weight == "noise" for difference in found):
        out.print("\nNo difference that matters.", style="bold")
    for weight, heading in headings.items():
        group = [difference for difference in found if difference.weight == weight]
        shown = group if everything else group[: limits[weight]]
        if shown:
            out.print(f"\n{heading}:", style="bold")
        for difference in shown:
            out.print(f"  {difference.what}")
            for side, value in (("A", difference.a or "none"), ("B", difference.b or "none")):
                is_whole = everything or len(value) <= _SHOWN_WIDTH
                out.print(f"    {side}: {value if is_whole else value[:_SHOWN_WIDTH] + '...'}")
        if hidden := len(group) - len(shown):
            kind = (
                "that are only user names, folders, hosts or job ids"
                if weight == "noise"
                else "more"
            )
            out.print(f"\nNot shown: {hidden} {kind}. Add --all to list them.", style="dim")
