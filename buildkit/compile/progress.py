"""Reports a compile's progress, and estimates its remaining time from earlier ninja logs."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from typing import Protocol

#: ninja's status line. The output's path follows -o in a command, which a verbose build prints,
#: and is the last word of CMake's description.
NINJA_STATUS = re.compile(r"\s*\[(\d+)/(\d+)\] (?:.* -o |.* (?=\S))?(\S*)")
#: After this long, the speed of this compile counts as much as that of the logged one.
_CALIBRATION_SECONDS = 30


class Progress(Protocol):
    """The part of the pipeline's `Reporter` that lower packages use."""

    def progress(self, done: int, total: int, seconds_left: float | None = None) -> None: ...

    def note(self, text: str) -> None: ...


class TimeLeft:
    """Weights each file by its last compile time, since GPU kernels take far longer than others."""

    def __init__(self, logged: Mapping[str, float], jobs: int) -> None:
        # A code generator logs its whole time for each of its thousands of outputs.
        self._waiting = {name: s for name, s in logged.items() if name.endswith((".o", ".so"))}
        self._jobs, self._done = jobs, 0.0

    def after(self, output: str, commands_left: int, elapsed: float) -> float | None:
        """Takes note that `output` is finished. Returns None if the log gives no estimate."""
        self._done += self._waiting.pop(output, 0)
        if not self._waiting:
            return None
        work_left = commands_left * sum(self._waiting.values()) / len(self._waiting)
        speed = (self._done + _CALIBRATION_SECONDS * self._jobs) / (elapsed + _CALIBRATION_SECONDS)
        return work_left / speed


def follow_ninja(reporter: Progress, time_left: TimeLeft | None = None) -> Callable[[str], None]:
    started = time.monotonic()

    def on_line(line: str) -> None:
        if status := NINJA_STATUS.match(line):
            done, total, elapsed = int(status[1]), int(status[2]), time.monotonic() - started
            left = time_left.after(status[3], total - done, elapsed) if time_left else None
            reporter.progress(done, total, left)

    return on_line
