"""What `reproduce` prints. Any of this text may come from someone else's bundle."""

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
from buildkit.support.reproduce.preview import patches_of, summary, what_is_unmatched, what_is_used
from buildkit.support.reproduce.verdict import FailureSummary

_SHOWN = 15
_VERDICTS = {
    "same failure": "The {step} step fails here as it did for the user.",
    "another failure": "The {step} step fails here, but the user's files show no such failure.",
    "works here": "Two ranks started and summed correctly.",
}


def print_preview(
    plan: ReproductionPlan, out: Console, *, lists_inputs: bool, in_full: bool
) -> dict[str, Any]:
    """`lists_inputs` shows all that will be run, which staff need in order to agree to it."""
    used, unmatched = what_is_used(plan), what_is_unmatched(plan)
    _show(out, summary(plan).replace("\n", "\\n"), "bold")
    _show(out, f"Workspace: {plan.workspace.folder}")
    _show_unmatched(out, unmatched)
    if lists_inputs:
        _show(out, "\nIt will fetch, compile or run the following, as you.")
        for title, values in used.items():
            _show_list(out, title.capitalize(), values)
    if in_full:
        for patch in patches_of(plan):
            _show_list(out, patch.name, patch.text.splitlines())
        edits = plan.ticket.bundle.text("source/changes.diff") if plan.ticket.bundle else None
        _show_list(out, "The edits, as the bundle describes them", (edits or "").splitlines())
    return {"uses": used, "unmatched": list(unmatched), "workspace": plan.workspace.folder}


def print_verdict(plan: ReproductionPlan, result: Result, out: Console) -> dict[str, Any]:
    def described(failure: FailureSummary | None) -> list[str]:
        if not failure:
            return ["none is recorded"]
        heading = ": ".join(filter(None, [failure.step, failure.cause]))
        return [heading, *failure.text.splitlines()[:8]]

    ours, manifest = result.ours, plan.workspace.manifest
    meaning = _VERDICTS[result.verdict].format(step=ours and ours.step)
    caveat = " The user's own program did not run to its end." if result.unmatched else ""
    _show(out, f"\nVerdict: {result.verdict}. {meaning}{caveat}", "bold")
    _show_unmatched(out, result.unmatched)
    _show_list(out, "The user's failure", described(result.theirs))
    _show_list(out, "The failure here", [*described(ours), f"log: {ours.log}"] if ours else [])
    listed = [f"{d.what}: {d.a or 'none'} -> {d.b or 'none'}" for d in result.differences]
    more = [f"and {len(listed) - _SHOWN} more, which --json lists"] if listed[_SHOWN:] else []
    _show_list(out, "Differences (the user's -> here)", [*listed[:_SHOWN], *more] or ["none found"])
    if plan.existing:
        command = shlex.join([".", str(plan.existing.activation_link)])
        _show_list(out, "To use this build in your shell", [command])
    elif manifest.exists():
        which = ["--build", result.build.id] if result.build else ["--compile"]
        start = "env -u BUILDKIT_HOME " if "BUILDKIT_HOME" in os.environ else ""
        command = start + own_command("shell", "--site", str(manifest), *which)
        _show_list(out, "To open a shell in this build", [command])
    return {
        "verdict": result.verdict,
        "theirs": result.theirs,
        "ours": ours,
        "differences": result.differences,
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
    lines = [line for one in unmatched for line in (one.what, f"  fix: {one.substitute}")]
    _show_list(out, "Not the same as for the user", lines)
