"""Times one cell of the table, which may take several attempts."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
import resource
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from buildkit.formats import Stored

_SET_CHILD_SUBREAPER = 36
_SAVE_EVERY_SECONDS = 15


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
    attempts: int = 0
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
    """Adds its block's time to the cell in `path`. A power cut loses only the last few seconds."""
    # A stopped ninja or CMake outlives its parent, and would take its CPU time to init.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    cell = Timing.load_if_intact(path) or Timing(machine=describe_machine(), jobs=jobs)
    before, has_ended = _clocks(), threading.Event()

    def save() -> None:
        wall, cpu, busy = (now - then for now, then in zip(_clocks(), before, strict=True))
        sums = {
            "wall": cell.wall + wall,
            "cpu": cell.cpu + cpu,
            "others_cpu": cell.others_cpu + max(0, busy - cpu),
            "attempts": cell.attempts + 1,
        }
        cell.model_copy(update=sums).save(path)

    def keep_saving() -> None:
        while not has_ended.wait(_SAVE_EVERY_SECONDS):
            save()

    save()
    saver = threading.Thread(target=keep_saving)
    saver.start()
    try:
        yield
    finally:
        has_ended.set()
        saver.join()
        save()


def _clocks() -> tuple[float, float, float]:
    """Returns the time, the CPU time of our descendants, and that of the whole machine."""
    now, hertz = time.monotonic(), os.sysconf("SC_CLK_TCK")
    children: dict[int, list[tuple[int, int]]] = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = file.read_bytes().rpartition(b")")[2].split()
            ticks = sum(map(int, fields[11:15]))  # Its own, and those of its ended children.
            children.setdefault(int(fields[1]), []).append((int(file.parent.name), ticks))

    def below(parent: int) -> int:
        return sum(ticks + below(pid) for pid, ticks in children.get(parent, ()))

    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    ours = ended.ru_utime + ended.ru_stime + below(os.getpid()) / hertz
    return now, ours, (user + nice + system) / hertz
