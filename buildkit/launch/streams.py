"""Sends `launch`'s input to one rank, and joins the ranks' output into whole lines."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from buildkit.payload.node.lines import LineWriter, from_frames
from buildkit.payload.node.streams import STDIN_ENDED_FILE, STDIN_FILE

_PROMPT_SECONDS = 0.2
_READ_BYTES = 1 << 16


def send_stdin(folder: Path) -> None:
    """Launchers give their input to rank 0, and Hydra to no other, so it travels in a file."""

    def copy() -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(0, _READ_BYTES):
                with (folder / STDIN_FILE).open("ab") as file:
                    file.write(chunk)
        with contextlib.suppress(OSError):
            (folder / STDIN_ENDED_FILE).touch()

    (folder / STDIN_FILE).touch()
    threading.Thread(target=copy, daemon=True).start()


@contextlib.contextmanager
def joined_output(*, shows_prompts: bool, launcher_log: Path | None) -> Iterator[int]:
    """Yields the descriptor for the launcher's stderr, on which the ranks' frames arrive."""
    source, sink = os.pipe()
    joiner = _Joiner(_PROMPT_SECONDS if shows_prompts else math.inf, launcher_log)
    thread = threading.Thread(target=joiner.run, args=[source], daemon=True)
    thread.start()
    try:
        yield sink
    finally:
        joiner.is_launcher_gone = True
        os.close(sink)
        thread.join()
        os.close(source)


class _Joiner:
    def __init__(self, prompt_seconds: float, launcher_log: Path | None) -> None:
        self.is_launcher_gone, self._launcher_log = False, launcher_log
        out = LineWriter(1, prompt_seconds)
        is_one_file = os.path.sameopenfile(1, 2)
        self._writers = {1: out, 2: out if is_one_file else LineWriter(2, prompt_seconds)}
        self._has_stopped_ranks = False

    def run(self, source: int) -> None:
        rest = b""
        while True:
            is_last = self.is_launcher_gone  # A daemon that it left may hold the pipe for ever.
            if select.select([source], [], [], _PROMPT_SECONDS / 2)[0]:
                if not (chunk := os.read(source, _READ_BYTES)):
                    break
                lines, newline, rest = (rest + chunk).rpartition(b"\n")
                self._write(lines + newline)
            elif is_last:
                break
            for writer in self._writers.values():
                self._attempt(writer.show_prompts)
        self._write(rest)
        for writer in self._writers.values():
            self._attempt(writer.close, end_line=True)

    def _write(self, lines: bytes) -> None:
        for rank, stream, text in from_frames(lines):
            self._attempt(self._writers[stream].write, (rank, stream), text)
            if rank is None and self._launcher_log:
                with contextlib.suppress(OSError), self._launcher_log.open("ab") as log:
                    log.write(text)

    def _attempt(self, write: Callable[..., None], *arguments: object, **options: object) -> None:
        """Reading goes on whatever happens to our output, or ranks would block while they save."""
        try:
            write(*arguments, **options)
        except BrokenPipeError:  # As after `| head`.
            if not self._has_stopped_ranks and not self.is_launcher_gone:
                self._has_stopped_ranks = True
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        except OSError:
            pass
