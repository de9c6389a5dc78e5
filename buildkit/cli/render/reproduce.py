"""What `reproduce` prints. Any of this text may come from someone else's bundle."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from typing import Any

from rich.console import Console

from buildkit.cli.render.output import own_command
from buildkit.support.archive import printable
from buildkit.support.reproduce.confinement import Unmatched
from buildkit.support.reproduce.execution import Result
from buildkit.support.reproduce.plan import ReproductionPlan
from buildkit.support.reproduce.preview import patches_of, what_is_unmatched, what_is_used
from buildkit.support.reproduce.verdict import FailureSummary

_SHOWN = 15
_HEADLINES = {
    "same failure": "same failure at the same step",
    "another failure": "another failure",
    "works here": "it works here",
}


def print_preview(plan: ReproductionPlan, out: Console, *, in_full: bool) -> dict[str, Any]:
    used, unmatched = what_is_used(plan), what_is_unmatched(plan)
    _show_unmatched(out, unmatched)
    for title, values in used.items():
        _show_list(out, title.capitalize(), values)
    _show_list(out, "Workspace", [str(plan.workspace.folder)])
    if in_full:
        for patch in patches_of(plan):
            _show_list(out, patch.name, patch.text.splitlines())
        edits = plan.ticket.bundle.text("source/changes.diff") if plan.ticket.bundle else None
        _show_list(out, "The edits, as the bundle describes them", (edits or "").splitlines())
    return {
        "uses": used,
        "unmatched": [dataclasses.asdict(one) for one in unmatched],
        "workspace": plan.workspace.folder,
    }


def print_verdict(plan: ReproductionPlan, result: Result, out: Console) -> dict[str, Any]:
    def described(failure: FailureSummary | None) -> list[str]:
        if not failure:
            return ["no failure is recorded"]
        heading = ": ".join(filter(None, [failure.step, failure.cause]))
        return [heading, *failure.text.splitlines()[:8]]

    ours, manifest = result.ours, plan.workspace.manifest
    out.print()
    _show_list(out, "The user's failure", described(result.theirs))
    _show_list(out, "Here", [*described(ours), f"log: {ours.log}"] if ours else [])
    listed = [f"{d.what}: {d.a or 'none'} -> {d.b or 'none'}" for d in result.differences]
    more = [f"and {len(listed) - _SHOWN} more, which --json lists"] if listed[_SHOWN:] else []
    _show_list(out, "Differences (the user's -> here)", [*listed[:_SHOWN], *more] or ["none found"])
    if plan.existing:
        _show_list(
            out, "To inspect the build", [shlex.join([".", str(plan.existing.activation_link)])]
        )
    elif manifest.exists():
        which = ["--build", result.build.id] if result.build else ["--compile"]
        start = "env -u BUILDKIT_HOME " if "BUILDKIT_HOME" in os.environ else ""
        _show_list(
            out,
            "To inspect the build",
            [start + own_command("shell", "--site", str(manifest), *which)],
        )
    _show_unmatched(out, result.unmatched)
    step = f" ({ours.step})" if ours else ", without the user's program" * bool(result.unmatched)
    _show(out, f"Verdict: {_HEADLINES[result.verdict]}{step}.", "bold")
    return {
        "verdict": result.verdict,
        "theirs": result.theirs and dataclasses.asdict(result.theirs),
        "ours": ours and dataclasses.asdict(ours),
        "differences": [dataclasses.asdict(found) for found in result.differences],
        "manifest": manifest if manifest.exists() else None,
        "id": result.build and result.build.id,
        "prefix": result.build and result.build.prefix,
    }


def _show(out: Console, text: str, style: str | None = None) -> None:
    out.print(printable(text), style=style)


def _show_list(out: Console, title: str, lines: Sequence[str]) -> None:
    """One line each, so that no value can pose as another or as a heading."""
    if lines:
        _show(out, f"{title}:", "bold")
    for line in lines:
        _show(out, "  " + line.replace("\n", "\\n"))


def _show_unmatched(out: Console, unmatched: Sequence[Unmatched]) -> None:
    lines = [f"{one.what} Substitute: {one.substitute}." for one in unmatched]
    _show_list(out, "Cannot be matched here", lines)
