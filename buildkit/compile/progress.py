"""How a compile reports its progress."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Protocol

_NINJA_STATUS = re.compile(r"\s*\[(\d+)/(\d+)\] ")


class Progress(Protocol):
    """The part of the pipeline's `Reporter` that lower packages use."""

    def progress(self, done: int, total: int) -> None: ...

    def note(self, text: str) -> None: ...


def follow_ninja(reporter: Progress) -> Callable[[str], None]:
    def on_line(line: str) -> None:
        if status := _NINJA_STATUS.match(line):
            reporter.progress(int(status[1]), int(status[2]))

    return on_line
