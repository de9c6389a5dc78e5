import os
import sys
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import absolute_path, open_reporter
from buildkit.cli.render.output import console, print_json
from buildkit.errors import BuildkitError, InputError


@command(
    bundle="The user's bundle, or a build's record.json.",
    workspace="A new or empty folder to work in. Default: a new folder in your workspace.",
    set_="Override a key of the user's manifest, as KEY=VALUE. Repeatable.",
    map_="Use a folder of yours instead of one of the user's, as THEIRS=OURS. Repeatable.",
    borrow="Also look in this workspace for the build, commits and packages. Repeatable.",
    here="Build and launch on this host and submit no job, even on a login node.",
    rebuild="Compile again, even if the user's own build is on this machine.",
    dry_run="Only show what would be used, with the patches in full.",
    yes="Build and run what the bundle names, without asking first.",
)
def reproduce(
    bundle: str,
    workspace: str = "",
    set_: Sequence[str] = (),
    map_: Sequence[str] = (),
    borrow: Sequence[str] = (),
    here: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    json_: bool = False,
    rebuild: bool = False,
) -> None:
    """Repeat a user's build and launch in a separate workspace, and say if the failure recurs.

    Example: buildkit reproduce ticket-4711.tar.gz
    """
    from buildkit.cli.render.reproduce import print_preview, print_verdict
    from buildkit.support.reproduce import execution
    from buildkit.support.reproduce.plan import ReproductionRequest, plan_reproduction
    from buildkit.support.reproduce.ticket import open_ticket

    folder = absolute_path(workspace) if workspace else None
    borrowed = [absolute_path(path) for path in borrow]
    request = ReproductionRequest(folder, set_, map_, borrowed, here, rebuild)
    out = console(stderr=json_)
    with open_ticket(absolute_path(bundle)) as ticket:
        plan = plan_reproduction(ticket, request, os.environ)
        document = print_preview(plan, out, lists_inputs=dry_run or not yes, in_full=dry_run)
        if not dry_run:
            if not yes:
                _confirm()
            result = execution.reproduce(plan, open_reporter(stderr=json_))
            document |= print_verdict(plan, result, out)
            document["unmatched"] += result.unmatched
    if json_:
        print_json(document)


def _confirm() -> None:
    if not sys.stdin or not sys.stdin.isatty():
        raise InputError(
            "This would run someone else's code as you, and there is no terminal on which to "
            "confirm that.",
            fix="Read the above. If you trust it, add --yes.",
        )
    console(stderr=True).print("This runs all of the above as you. Continue? [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BuildkitError("You did not agree, so nothing was run.")
