"""Carries signals from `launch` to every rank through a file, without the launcher.

Launchers cannot be trusted with them: Open MPI turns SIGINT into SIGTERM and kills a second later,
srun answers SIGTERM with SIGKILL, and ibrun is a shell script that dies of SIGUSR1.
"""

from __future__ import annotations

import contextlib
import random
import signal
import time
from pathlib import Path

#: `launch` appends one byte for each signal. SIGKILL means that the ranks' time to save is over.
SIGNALS_FILE = "signals"
#: Each rank leaves an empty file in this folder when its program has ended.
ENDED_FOLDER = "ended"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
#: For all ranks together, to spare the file system's metadata server.
_OPENS_PER_SECOND = 20


class Mailbox:
    """One rank's side.

    Lustre and GPFS answer a read of an open, unchanged file from the node's cache. NFS may show a
    change only when the file is opened again, so that is done too, but seldom in a large job.
    """

    def __init__(self, folder: Path, rank: int, ranks: int) -> None:
        self._path, self._ended = folder / SIGNALS_FILE, folder / ENDED_FOLDER / str(rank)
        self._file = self._path.open("rb", buffering=0)
        self._interval = ranks / _OPENS_PER_SECOND
        self._next_open = time.monotonic() + random.uniform(0, self._interval)
        self._position = 0

    def new_signals(self, *, reopen: bool = False) -> list[int]:
        try:
            if reopen or time.monotonic() > self._next_open:
                self._next_open = time.monotonic() + self._interval
                fresh = self._path.open("rb", buffering=0)
                self._file.close()
                self._file = fresh
            self._file.seek(self._position)
            numbers = list(self._file.read())
        except OSError:  # A file system that fails for a moment must not end the training.
            return []
        self._position += len(numbers)
        return numbers

    def report_end(self) -> None:
        with contextlib.suppress(OSError):
            self._ended.touch()
