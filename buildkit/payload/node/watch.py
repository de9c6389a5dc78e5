"""Supervises a rank's program: passes signals to it, and ends the job if it fails."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import re
import select
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path

from .mailbox import STOP_SIGNALS, Mailbox
from .streams import Streams

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
#: How long a program that has called exit with a failure may take to be gone.
_EXIT_SECONDS = 2.0
_TICK_SECONDS = 0.25
#: A signal in the mailbox is a copy of one that came directly at most this long before.
_COPY_SECONDS = 30
#: How much later than `launch` a rank may get a scheduler's signal.
_SCHEDULER_SECONDS = 1.0
_JOB_VARIABLES = {"SLURM_JOB_ID", "PBS_JOBID"}
#: Apptainer's own processes. They would pass a signal on a second time, or unmount the image.
_CONTAINER_HELPERS = re.compile(r"starter(-suid)?|appinit|sinit|squashfuse\w*|fuse[\w-]*|gocryptfs")


class JobWatcher:
    """The program stays in this process's group, so whatever a launcher kills includes it."""

    def __init__(self, folder: Path, rank: int, ranks: int, grace: int) -> None:
        self._folder, self._rank, self._grace = folder, rank, grace
        self._mailbox = Mailbox(folder, rank, ranks)
        self._launcher = os.getppid()
        #: When each signal came from a launcher or a scheduler. The program has had those too.
        self._received: dict[int, float] = {}
        self._is_stopping = False
        self._kill_at = math.inf
        self._child = 0
        self._status: int | None = None
        #: The status that the program passed to exit, and when. MPI_Finalize may still hold it.
        self._announced, self._announced_at = 0, math.inf
        self._exits, self._to_exits = os.pipe()
        self._wake, to_wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(to_wake)
        for number in (*STOP_SIGNALS, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(
                number, lambda number, _: self._received.update({number: time.monotonic()})
            )
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, argv: list[bytes], environ: dict[str, str], streams: Streams) -> int:
        """Returns the program's status, as a shell gives it."""
        self._read_mailbox()
        if not self._is_stopping:
            self._start(argv, environ, streams.for_program)
        while self._status is None and not self._is_stopping:
            is_stuck = self._announced and time.monotonic() > self._announced_at + _EXIT_SECONDS
            if is_stuck or os.getppid() != self._launcher:
                os.kill(self._child, signal.SIGKILL)
            self._tick()
        is_signalled = bool(self._received.keys() - {signal.SIGUSR1, signal.SIGUSR2})
        if is_signalled and not self._is_stopping:
            time.sleep(2 * _TICK_SECONDS)  # A scheduler signals `launch` at the same moment.
        # The program may have ended because a rank that read its mailbox sooner was stopped.
        self._read_mailbox(reopen=True)
        if self._is_stopping:
            self._wait_for_all_ranks()
            streams.drain()
            return 0
        self._mailbox.report_end()
        status = self._announced or self._status or 0
        if not is_signalled and status:
            _record(self._folder, self._rank, status)
        streams.drain()
        return end_job(self._folder, self._rank, status) if status and not is_signalled else status

    def _start(self, argv: list[bytes], environ: dict[str, str], streams: dict[int, int]) -> None:
        # A wrapper script dies of SIGTERM at once. What it started then becomes our child.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
        os.set_inheritable(self._to_exits, True)
        environ["BUILDKIT_EXIT_PIPE"] = f"{self._to_exits}:{os.fstat(self._to_exits).st_ino}"
        self._child = os.fork()
        if not self._child:
            for stream, descriptor in streams.items():
                os.dup2(descriptor, stream)
            _exec(argv, environ)
        for descriptor in streams.values():
            os.close(descriptor)

    def _wait_for_all_ranks(self) -> None:
        """A launcher kills all ranks when one exits early, so this one stays while others save."""
        has_ended = False
        while time.monotonic() < self._kill_at and os.getppid() == self._launcher:
            if not has_ended:
                left = _program_processes()
                is_in_finalize = time.monotonic() > self._announced_at + _EXIT_SECONDS
                if has_ended := not left or (is_in_finalize and len(left) == 1):
                    self._mailbox.report_end()
            self._tick()
        _send(signal.SIGKILL, list(_descendants()))

    def _tick(self) -> None:
        for ready in select.select([self._exits, self._wake], [], [], _TICK_SECONDS)[0]:
            byte = os.read(ready, 1)[0]
            if ready == self._exits and (byte or self._is_stopping):
                self._announced, self._announced_at = byte, time.monotonic()
                _record(self._folder, self._rank, byte)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self._status = 128 - code if code < 0 else code
        self._read_mailbox()

    def _await_direct(self, number: int) -> None:
        """A scheduler that cancels a job reaches `launch` and each node at different moments."""
        deadline = time.monotonic() + _SCHEDULER_SECONDS
        while number not in self._received and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS / 5)

    def _read_mailbox(self, *, reopen: bool = False) -> None:
        for number in self._mailbox.new_signals(reopen=reopen):
            if number == signal.SIGKILL:
                self._is_stopping, self._kill_at = True, 0
                continue
            # A scheduler may have signalled every process. A second copy would interrupt the save.
            if number == signal.SIGTERM and _JOB_VARIABLES & os.environ.keys():
                self._await_direct(number)
            if time.monotonic() > self._received.pop(number, -math.inf) + _COPY_SECONDS:
                processes = _program_processes()
                if number in STOP_SIGNALS:
                    from .pmix import hold_connections  # Its imports would slow every start.

                    hold_connections(processes)
                _send(number, processes)
            if number in STOP_SIGNALS and not self._is_stopping:
                # `launch` ends the grace period. This limit applies if `launch` was killed.
                self._is_stopping, self._kill_at = True, time.monotonic() + self._grace + 1


def _descendants() -> dict[int, tuple[str, int]]:
    """The name and the process group of each live process below this one, parents first."""
    children = defaultdict(list)
    for process in Path("/proc").iterdir():
        if process.name.isdigit():
            with contextlib.suppress(OSError, ValueError):
                head, _, tail = os.fsdecode((process / "stat").read_bytes()).rpartition(")")
                state, parent, group = tail.split()[:3]
                if state != "Z":
                    name = head.partition("(")[2]
                    children[int(parent)].append((int(process.name), name, int(group)))
    found, parents = {}, [os.getpid()]
    while parents:
        for pid, name, process_group in children[parents.pop()]:
            found[pid] = (name, process_group)
            parents.append(pid)
    return found


def _program_processes() -> list[int]:
    """Those that Ctrl-C in a terminal would reach. Under srun, the group holds other ranks too."""
    below = {
        pid: group
        for pid, (name, group) in _descendants().items()
        if not _CONTAINER_HELPERS.fullmatch(name)
    }
    # A program such as `timeout` moves to a group of its own.
    groups = {os.getpgrp(), next(iter(below.values()), 0)}
    return [pid for pid, group in below.items() if group in groups]


def _send(number: int, processes: list[int]) -> None:
    for pid in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _exec(argv: list[bytes], environ: dict[str, str]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, environ)
    except OSError as error:
        program = os.fsdecode(argv[0])
        print(f"error: {program} on {os.uname().nodename}: {error.strerror}", file=sys.stderr)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _record(folder: Path, rank: int | None, status: int) -> None:
    """Only the first to fail can make the link, also on NFS."""
    with contextlib.suppress(OSError):
        (folder / "failure").symlink_to(f"{status} {rank} {os.uname().nodename}")


def end_job(folder: Path, rank: int | None, status: int) -> int:
    """Launchers mix their ranks' statuses, so the first failure is written down."""
    _record(folder, rank, status)
    if "MPI_LOCALRANKID" in os.environ and "PMI_FD" in os.environ:
        # Hydra lets the others wait for ever for a rank that fails before MPI_Init.
        with contextlib.suppress(OSError):
            os.write(int(os.environ["PMI_FD"]), f"cmd=abort exitcode={status}\n".encode())
    return status
