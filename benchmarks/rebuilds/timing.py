"""Times one cell of the table, which may take several attempts."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
import resource
import time
from collections.abc import Iterator
from pathlib import Path

from buildkit.formats import Stored

_SET_CHILD_SUBREAPER = 36


class Timing(Stored):
    """Each figure is the sum over the attempts."""

    FORMAT = "buildkit-benchmark"

    machine: str
    jobs: int
    wall: float = 0
    cpu: float = 0
    #: The CPU time of all other processes on the machine.
    others_cpu: float = 0
    compiled: int = 0
    #: The wall time of each of buildkit's steps, in the last attempt.
    steps: dict[str, float] = {}
    begun: int = 0
    #: Fewer than were begun if one was killed outright, and its time is lost.
    ended: int = 0
    is_done: bool = False

    @property
    def was_idle(self) -> bool:
        return self.others_cpu < 0.1 * self.wall


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, {platform.freedesktop_os_release()['PRETTY_NAME']}"


@contextlib.contextmanager
def attempt(path: Path, jobs: int) -> Iterator[None]:
    """Adds the time of its block to the cell in `path`, also if that fails or is stopped."""
    # A stopped ninja or CMake outlives its parent, and would take its CPU time to init.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    cell = Timing.load_if_intact(path) or Timing(machine=describe_machine(), jobs=jobs)
    cell = cell.model_copy(update={"begun": cell.begun + 1})
    cell.save(path)
    before = _clocks()
    try:
        yield
    finally:
        wall, cpu, busy = (now - then for now, then in zip(_clocks(), before, strict=True))
        added = {
            "wall": cell.wall + wall,
            "cpu": cell.cpu + cpu,
            "others_cpu": cell.others_cpu + max(0, busy - cpu),
            "ended": cell.ended + 1,
        }
        cell.model_copy(update=added).save(path)


def _clocks() -> tuple[float, float, float]:
    """The time, our children's CPU time, and the whole machine's."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    busy = (user + nice + system) / os.sysconf("SC_CLK_TCK")
    return time.monotonic(), usage.ru_utime + usage.ru_stime, busy
