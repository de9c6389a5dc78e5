"""`reproduce`. All that it prints may come from someone else's bundle."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invoke.context import Context
from rich.console import Console

from buildkit.cli.command import command
from buildkit.cli.output import console, own_command, print_json
from buildkit.errors import BuildkitError, InputError

if TYPE_CHECKING:
    from buildkit.support.reproduce.confinement import Unmatched
    from buildkit.support.reproduce.execution import Result
    from buildkit.support.reproduce.plan import Plan
    from buildkit.support.reproduce.verdict import Failure

_SHOWN = 15
_HEADLINES = {
    "same failure": "same failure at the same step",
    "another failure": "another failure",
    "works here": "it works here",
}


@command(
    bundle="The user's bundle, or a build's record.json.",
    workspace="A new or empty folder to work in. Default: one of its own in your workspace.",
    set_="Substitute a key of the user's manifest, as KEY=VALUE. Repeatable.",
    map_="Take a folder of yours for one of the user's, as THEIRS=OURS. Repeatable.",
    borrow="Also look in this workspace for commits and packages. Repeatable.",
    here="Build and launch in place, also on a login node.",
    dry_run="Only show what would be used, with the patches in full.",
    yes="Agree beforehand to build and run what the bundle names.",
)
def reproduce(
    _: Context,
    bundle: str,
    workspace: str = "",
    set_: Sequence[str] = (),
    map_: Sequence[str] = (),
    borrow: Sequence[str] = (),
    here: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    json_: bool = False,
) -> None:
    """Make a user's build again in a workspace of its own, replay its launch, and give a verdict.

    Example: buildkit reproduce ticket-4711.tar.gz
    """
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.support.reproduce import execution as running
    from buildkit.support.reproduce.plan import Request, plan_reproduction
    from buildkit.support.reproduce.ticket import open_ticket

    def absolute(path: str) -> Path:
        return Path(path).expanduser().absolute()

    folder = absolute(workspace) if workspace else None
    request = Request(folder, set_, map_, [absolute(path) for path in borrow], here)
    out = console(stderr=json_)
    with open_ticket(absolute(bundle)) as ticket:
        plan = plan_reproduction(ticket, request, os.environ)
        document = _preview(plan, out, in_full=dry_run)
        if not dry_run:
            if not yes:
                _ask()
            result = running.reproduce(plan, ConsoleReporter(out))
            document |= _conclude(plan, result, out)
            document["unmatched"] += map(dataclasses.asdict, result.unmatched)
    if json_:
        print_json(document)


def _show(out: Console, text: str, style: str | None = None) -> None:
    from buildkit.support.archive import printable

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


def _preview(plan: Plan, out: Console, *, in_full: bool) -> dict[str, Any]:
    from buildkit.support.reproduce.preview import patches_of, what_is_unmatched, what_is_used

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


def _ask() -> None:
    if not sys.stdin or not sys.stdin.isatty():
        raise InputError(
            "This would run someone else's code as you, and there is no terminal to ask at.",
            fix="Read the above. If you trust it, add --yes.",
        )
    console(stderr=True).print("This runs all of the above as you. Go on? [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BuildkitError("You did not agree, so nothing was run.")


def _conclude(plan: Plan, result: Result, out: Console) -> dict[str, Any]:
    def described(failure: Failure | None) -> list[str]:
        if not failure:
            return ["no failure is recorded"]
        heading = ": ".join(filter(None, [failure.step, failure.cause]))
        return [heading, *failure.text.splitlines()[:8]]

    ours, manifest = result.ours, plan.workspace.manifest
    out.print()
    _show_list(out, "The user's", described(result.theirs))
    _show_list(out, "Here", [*described(ours), f"log: {ours.log}"] if ours else [])
    listed = [f"{d.what}: {d.a or 'none'} -> {d.b or 'none'}" for d in result.differences]
    more = [f"and {len(listed) - _SHOWN} more, which --json lists"] if listed[_SHOWN:] else []
    _show_list(
        out, "Differences, from the user's to this", [*listed[:_SHOWN], *more] or ["none found"]
    )
    if manifest.exists():
        which = ["--build", result.build.id] if result.build else ["--compile"]
        start = "env -u BUILDKIT_HOME " if "BUILDKIT_HOME" in os.environ else ""
        _show_list(
            out, "Look around", [start + own_command("shell", "--site", str(manifest), *which)]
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
