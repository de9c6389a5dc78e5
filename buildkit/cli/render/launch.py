"""What `launch` prints before it starts the ranks."""

import shlex

from rich.console import Console

from buildkit.cli.render.output import print_json
from buildkit.launch.hosts import name_some
from buildkit.launch.preparation import ReadyLaunch
from buildkit.launch.variables import PER_RANK

_SHOWN_LINES = 16


def print_launch(ready: ReadyLaunch, out: Console, *, in_full: bool) -> None:
    def show(text: str, style: str | None = None) -> None:
        out.print(text.encode(errors="replace").decode(), style=style)

    hardware = f" ({ready.core_layout})" if ready.core_layout else ""
    ranks = f"{ready.ranks:,} rank{'s' * (ready.ranks != 1)}"
    show(f"{ranks} on {name_some(ready.placement.counts)}{hardware}", "bold")
    show(f"Using {ready.using}.")
    if ready.logs:
        show(f"Logs are in {ready.logs}")
    for note in ready.notes:
        show(f"note: {note}", "yellow")
    if in_full:
        variables = [f"{name}={shlex.quote(value)}" for name, value in ready.shown_env.items()]
        show(
            "\n  ".join(["Every rank gets its RANK, LOCAL_RANK, LOCAL_WORLD_SIZE and:", *variables])
        )
        for name, text in ready.files.items():
            lines = [line.rstrip() for line in text.splitlines()]
            more = [f"and {len(lines) - _SHOWN_LINES:,} more"] if lines[_SHOWN_LINES:] else []
            show("\n  ".join([f"{ready.folder.path / name}:", *lines[:_SHOWN_LINES], *more]))
    show(f"$ {shlex.join(ready.shown_argv)}")


def print_launch_json(ready: ReadyLaunch) -> None:
    print_json(
        {
            "argv": ready.shown_argv,
            "env": ready.shown_env,
            "per_rank": PER_RANK,
            "ranks": ready.ranks,
            "hosts": ready.placement.counts,
            "hostfile": ready.files[ready.folder.hostfile.name],
            "rankfile": ready.files[ready.folder.rankfile.name],
        }
    )
