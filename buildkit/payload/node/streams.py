"""Connects a rank's standard streams to `launch`, and keeps the rank's log."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import time
import tty
from pathlib import Path
from typing import Any

from .lines import LineWriter, to_frames, write_all

#: With --stdin, `launch` appends its input to the first file, and creates the second at its end.
STDIN_FILE, STDIN_ENDED_FILE = "stdin", "stdin-ended"
_TICK_SECONDS = 0.1
_READ_BYTES = 65536
#: After the program's end, more than a pipe holds can only come from a daemon that it left.
_LAST_READS = 64


def log_name(rank: int, ranks: int) -> str:
    return f"rank-{rank:0{len(str(ranks - 1))}}.log"


class Streams:
    """Helper processes carry the streams. They are outside the rank's process group, so that the
    last output of a rank that a launcher kills still arrives."""

    def __init__(self, folder: Path, job: dict[str, Any], rank: int) -> None:
        #: The descriptors that the program gets as 0, 1 and 2, where they are not the launcher's.
        self.for_program: dict[int, int] = {}
        self._lifeline: socket.socket | None = None
        if job["stdin"] == rank:
            self.for_program[0], sink = os.pipe()
            if _detach(keep={sink}):
                _exit_after(_feed, folder, sink)
            os.close(sink)
        if job["ranks"] == 1 and not job["logs"]:
            return
        log = None
        if job["logs"]:
            path = Path(job["logs"], log_name(rank, job["ranks"]))
            log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        sources = {}
        for stream in (1, 2):
            # Programs choose their buffering by whether they write to a terminal, so keep that.
            source, self.for_program[stream] = os.openpty() if os.isatty(stream) else os.pipe()
            if os.isatty(source):
                tty.setraw(self.for_program[stream])
            sources[source] = stream
        self._lifeline, far_end = socket.socketpair()
        if _detach(keep={1, 2, far_end.fileno(), *sources, log or 2}):
            _exit_after(_Forwarder(job, rank, log).run, sources, far_end.fileno())
        far_end.close()
        for descriptor in filter(None, [*sources, log]):
            os.close(descriptor)

    def drain(self) -> None:
        """Returns when all that the program wrote has been passed on."""
        if self._lifeline:
            with contextlib.suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
                self._lifeline.recv(1)


def _detach(keep: set[int]) -> bool:
    """Forks twice, so that the helper is not taken for a part of the program. True in it."""
    if child := os.fork():
        os.waitpid(child, 0)
        return False
    os.setsid()
    signal.set_wakeup_fd(-1)
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):  # A scheduler signals everything.
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    if os.fork():
        os._exit(0)
    for descriptor in {int(path.name) for path in Path("/proc/self/fd").iterdir()} - keep:
        with contextlib.suppress(OSError):
            os.close(descriptor)
    return True


def _exit_after(work: Any, *arguments: object) -> None:
    try:
        work(*arguments)
    finally:
        os._exit(0)


def _feed(folder: Path, sink: int) -> None:
    """Copies the input to the program, until either ends."""
    position, reader_gone = 0, select.poll()
    reader_gone.register(sink, 0)
    while not reader_gone.poll(_TICK_SECONDS * 1000):
        is_last = (folder / STDIN_ENDED_FILE).exists()
        with (folder / STDIN_FILE).open("rb") as file:  # NFS shows a change only on opening.
            file.seek(position)
            while chunk := file.read(_READ_BYTES):
                position += len(chunk)
                write_all(sink, chunk)
        if is_last:
            return


class _Forwarder:
    def __init__(self, job: dict[str, Any], rank: int, log: int | None) -> None:
        self._rank, self._is_framed = rank, job["framed"]
        self._has_others = job["ranks"] > 1
        self._log = LineWriter(log, prompt_seconds=2) if log else None
        wait = (0.5 if job["prompts"] else float("inf")) if self._has_others else 0
        self._writers = {stream: LineWriter(stream, wait) for stream in (1, 2)}

    def run(self, sources: dict[int, int], lifeline: int) -> None:
        """`lifeline` is a socket that closes when the watcher calls `drain`, or is killed."""
        reads_left = float("inf")
        while reads_left:
            ready = select.select([*sources, lifeline], [], [], 2 * _TICK_SECONDS)[0]
            if ready == [lifeline]:
                time.sleep(0.01)  # A terminal passes on what was written a moment later.
                if not select.select([*sources], [], [], 0)[0]:
                    break
            if lifeline in ready:
                reads_left = min(reads_left - 1, _LAST_READS)
            for source in sorted(sources.keys() & ready):
                if text := _read(source):
                    self._pass_on(sources[source], text)
                else:
                    del sources[source]
            for writer in filter(None, [self._log, *self._writers.values()]):
                with contextlib.suppress(OSError):
                    writer.show_prompts()
        for writer in filter(None, [self._log, *self._writers.values()]):
            with contextlib.suppress(OSError):
                writer.close(end_line=self._has_others)

    def _pass_on(self, stream: int, text: bytes) -> None:
        """Neither a full disk nor a lost launcher may stop the other from getting the text."""
        try:
            if self._log:
                self._log.write(stream, text)
        except OSError as error:
            self._log = None
            warning = f"buildkit: cannot write the log of rank {self._rank}: {error.strerror}\n"
            self._pass_on(2, warning.encode())
        with contextlib.suppress(OSError):
            if self._is_framed:  # Open MPI's stdout is a terminal, which would cut the frames.
                write_all(2, to_frames(self._rank, stream, text))
            else:
                self._writers[stream].write(stream, text)


def _read(source: int) -> bytes:
    try:
        return os.read(source, _READ_BYTES)
    except OSError:  # A closed terminal gives EIO instead of an empty read.
        return b""
