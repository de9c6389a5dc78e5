"""Writes the task reference from the tasks' own help, so that the two cannot drift apart.

Usage: python -m tools.generate_task_docs FOLDER
"""

from __future__ import annotations

import inspect
import sys
from pathlib import Path

from invoke.parser.argument import Argument
from invoke.tasks import Task

from buildkit.cli.command import Body
from buildkit.cli.tasks import TASKS

_HEADER = """\
# Tasks

Generated from `buildkit/cli/tasks` by `./invoke docs`. `buildkit TASK --help` prints the same text.
In a clone, write `./invoke` in place of `buildkit`. For tab completion, run
`eval "$(buildkit --print-completion-script bash)"`, or the same with `zsh` or `fish`.
[Building](building.md#exit-codes) lists the exit codes.

| Task | Purpose |
|---|---|
"""


def task_reference() -> str:
    index = (f"| [`{task.name}`](#{task.name}) | {_summary(task)} |\n" for task in TASKS)
    return _HEADER + "".join(index) + "".join(map(_section, TASKS))


def _summary(task: Task[Body]) -> str:
    return _cell((inspect.getdoc(task) or "").partition("\n\n")[0])


def _section(task: Task[Body]) -> str:
    description, _, example = (inspect.getdoc(task) or "").partition("\n\nExample: ")
    rows = (f"| `{_usage(flag)}` | {_cell(flag.help or '')} |\n" for flag in task.get_arguments())
    return (
        f"\n## {task.name}\n\n{description}\n\n```sh\n{example}\n```\n\n"
        f"| Argument | Meaning |\n|---|---|\n{''.join(rows)}"
    )


def _usage(flag: Argument) -> str:
    name = flag.names[0]
    if flag.positional:
        return name.upper()
    spelling = f"-{name}" if len(name) == 1 else f"--{name}"
    return f"{spelling} VALUE" if flag.takes_value else spelling


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    Path(sys.argv[1], "tasks.md").write_text(task_reference())
