from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from buildkit.cli.command import command
from buildkit.cli.render.output import console, own_command, print_json
from buildkit.errors import InputError

if TYPE_CHECKING:
    from buildkit.init.draft import Draft

_SHOWN_WIDTH = 100


@command(
    extends="Start from this site, and save only your own MPI, account and folders.",
    from_script="Convert this install script into a manifest, without running it.",
    name="The new site's name. Default: that of the host, the extended site or the script.",
    output="Write to this file, or - for stdout. Default: your config folder.",
    mpi="The folder in which the MPI is installed.",
    workspace="The folder for sources and caches.",
    releases="The folder for finished builds.",
)
def init(
    extends: str = "",
    from_script: str = "",
    name: str = "",
    output: str = "",
    mpi: str = "",
    account: str = "",
    workspace: str = "",
    releases: str = "",
    json_: bool = False,
) -> None:
    """Write a manifest: for this machine, on top of another site, or from an install script.

    Example: buildkit init --extends vista --mpi ~/mvapich-plus --account ABC123
    """
    from buildkit.init.draft import default_name, save_new
    from buildkit.init.from_script import draft_from_script
    from buildkit.init.from_site import Choices, draft_extension
    from buildkit.init.this_machine import draft_this_machine
    from buildkit.site.search import known_sites, site_folders, user_sites

    if extends and from_script:
        raise InputError("--extends and --from-script cannot be combined.", fix="Use one of them.")
    if name and not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(
            f"--name '{name}' is not a valid site name.", fix="Use letters, digits, - and _."
        )
    file = Path(output).expanduser() if output not in ("", "-") else None
    name = file.stem if file else name or default_name(extends, from_script)
    choices = Choices(mpi, account, workspace, releases)
    if extends:
        draft = draft_extension(extends, name, os.environ, choices)
    elif from_script:
        draft = draft_from_script(Path(from_script).expanduser(), choices)
    else:
        draft = draft_this_machine(os.environ, choices)
    path = None if output == "-" else file or user_sites(os.environ) / f"{name}.yaml"
    text = draft.text()
    if path:
        save_new(path, text)
    if json_:
        print_json({"path": path, "manifest": text, "fill_in": draft.gaps, "lines": draft.remarks})
    elif not path:
        print(text, end="")
    out = console(stderr=json_ or not path)
    _print_remarks(out, draft, from_script)
    if path:
        is_found = known_sites(site_folders(os.environ)).get(name) == path.absolute()
        site = name if is_found else str(path.absolute())
        out.print(f"Wrote {path}", style="bold")
        out.print(f"Next: {own_command('doctor', '--site', site)}")
        out.print(f"Then: {own_command('build', '--site', site)}")


def _print_remarks(out: Console, draft: Draft, script: str) -> None:
    for remark in (remark for remark in draft.remarks if remark.kind != "not used"):
        text = " ".join(remark.text.split())
        text = text if len(text) <= _SHOWN_WIDTH else text[: _SHOWN_WIDTH - 3] + "..."
        style = "yellow" if remark.kind == "not understood" else None
        out.print(f"{Path(script).name}:{remark.line}: {remark.kind}: {text}", style=style)
        out.print(f"    {remark.reason}")
    unused = [remark for remark in draft.remarks if remark.kind == "not used"]
    for reason in dict.fromkeys(remark.reason for remark in unused):
        numbers = dict.fromkeys(str(remark.line) for remark in unused if remark.reason == reason)
        out.print(f"{Path(script).name}:{', '.join(numbers)}: not used: {reason}")
    for key, advice in draft.gaps.items():
        out.print(f"Fill in {key}: {advice}", style="yellow")
