"""The one way to run a program: an argument list, an explicit environment, nothing left behind.

A secret that a program was given is removed from its log, also where the program prints it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import BinaryIO

from buildkit.errors import CommandError, Interrupted
from buildkit.redaction import learn_secrets, without_secrets

Argv = Sequence[str | Path]

# ninja and MPI launchers move their children to other process groups and sessions.
# An inherited variable still finds them, also after the tool itself was killed.
_TAG_VARIABLE = "BUILDKIT_CHILD_OF"
_GRACE_SECONDS = 5.0
_TAIL_BYTES = 64 * 1024
_CAPTURE_BYTES = 64 * 1024 * 1024
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_child_numbers = itertools.count()


@dataclass(frozen=True)
class Completed:
    """How a program ended. `status` is negative for a signal."""

    argv: list[str]
    status: int
    stdout: str
    stderr: str
    timed_out: bool

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).strip()

    @property
    def ending(self) -> str:
        if self.timed_out:
            return "ran out of time"
        if self.status < 0:
            return f"was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"

    def checked(self) -> Completed:
        if not self.ok:
            command = _shown([Path(self.argv[0]).name, *self.argv[1:]])
            shown = command if len(command) <= 100 else command[:97] + "..."
            raise CommandError(f"`{shown}` {self.ending}.", output=without_secrets(self.output))
        return self


def _shown(words: Sequence[str]) -> str:
    return shlex.join(map(without_secrets, words))


@dataclass(frozen=True)
class Runner:
    """Runs programs with exactly `env`, and appends what they print to `log`."""

    env: Mapping[str, str]
    log: Path | None = None
    cwd: Path | None = None
    #: The file descriptor that `run` and `capture` let a program read.
    stdin: int = subprocess.DEVNULL
    #: False for sbatch and the like, whose jobs inherit the variables and must outlive this run.
    marks_children: bool = True

    def with_cwd(self, cwd: Path) -> Runner:
        return replace(self, cwd=cwd)

    def with_env(self, variables: Mapping[str, str]) -> Runner:
        return replace(self, env={**self.env, **variables})

    def unlogged(self) -> Runner:
        return replace(self, log=None)

    def note(self, text: str) -> None:
        """Adds a line of our own to the log."""
        if self.log:
            learn_secrets(self.env)
            with self.log.open("a", encoding="utf-8", errors="replace") as log:
                log.write(without_secrets(text) + "\n")

    def run(
        self,
        argv: Argv,
        *,
        timeout: float | None = None,
        on_line: Callable[[str], None] | None = None,
        check: bool = True,
    ) -> Completed:
        """Streams both outputs to the log, and keeps only their tail.

        An exception from `on_line` ends the program and reaches the caller.
        """
        done = self._execute(argv, timeout, on_line, capture=False)
        return done.checked() if check else done

    def capture(self, argv: Argv, *, timeout: float | None = 60, check: bool = True) -> Completed:
        """Returns the program's standard output whole, and logs only its standard error."""
        done = self._execute(argv, timeout, None, capture=True)
        return done.checked() if check else done

    def attach(self, argv: Argv, *, stdin: int | None = None, stderr: int | None = None) -> int:
        """Runs a program on the caller's own streams, or those given, and returns its status.

        It is in a session of its own, so a terminal's Ctrl-C reaches only this process.
        """
        tag = f"{own_tag()}{next(_child_numbers)}:"
        child = self._start(list(map(str, argv)), tag, stdin=stdin, stdout=None, stderr=stderr)
        try:
            return child.wait()
        finally:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(2 * _GRACE_SECONDS)
            if child.returncode != 0:
                end_tagged(tag, group=child.pid if child.returncode is None else None)
            child.wait()

    def _execute(
        self,
        argv: Argv,
        timeout: float | None,
        on_line: Callable[[str], None] | None,
        *,
        capture: bool,
    ) -> Completed:
        words = [str(word) for word in argv]
        has_secrets = learn_secrets(self.env, words)
        self.note("$ " + _shown(words))
        tag = f"{own_tag()}{next(_child_numbers)}:"
        deadline = None if timeout is None else time.monotonic() + timeout
        with contextlib.ExitStack() as stack:
            log = stack.enter_context(self.log.open("ab", buffering=0)) if self.log else None
            stderr = subprocess.PIPE if capture else subprocess.STDOUT
            child = stack.enter_context(self._start(words, tag, stdin=self.stdin, stderr=stderr))
            logged = _LogWriter(log, has_secrets) if log else None
            if logged:
                stack.callback(logged.flush)
            out = _Sink(_CAPTURE_BYTES) if capture else _Sink(_TAIL_BYTES, logged, on_line)
            err = _Sink(_TAIL_BYTES, logged)
            finished = False
            try:
                finished = _pump(child, out, err, deadline)
            finally:
                if not finished or child.returncode != 0:
                    end_tagged(tag, group=child.pid if child.returncode is None else None)
        return Completed(words, child.returncode, out.text(), err.text(), timed_out=not finished)

    def _start(
        self,
        words: list[str],
        tag: str,
        *,
        stdin: int | None,
        stdout: int | None = subprocess.PIPE,
        stderr: int | None,
    ) -> subprocess.Popen[bytes]:
        program = words[0]
        if "/" not in program and not shutil.which(program, path=self.env.get("PATH", "")):
            raise CommandError(
                f"{program} was not found.", fix=f"Install {program}, or load its module."
            )
        try:
            return subprocess.Popen(
                words,
                cwd=self.cwd,
                env={**self.env, _TAG_VARIABLE: tag if self.marks_children else ""},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            raise CommandError(f"{program} could not be started: {error}.") from error


class _LogWriter:
    """Where there are secrets, it writes whole lines, since a read can end in the middle of one."""

    def __init__(self, file: BinaryIO, has_secrets: bool) -> None:
        self._file, self._has_secrets, self._pending = file, has_secrets, b""

    def write(self, chunk: bytes) -> None:
        if not self._has_secrets:
            self._file.write(chunk)
            return
        data = self._pending + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._pending = data if len(data) > _CAPTURE_BYTES else data[:end]
        rest = data[len(self._pending) :]
        self.flush()
        self._pending = rest

    def flush(self) -> None:
        pending, self._pending = self._pending, b""
        self._file.write(os.fsencode(without_secrets(os.fsdecode(pending))))


class _Sink:
    """Takes one output stream: logs it, splits it into lines, and keeps its last `limit` bytes."""

    def __init__(
        self,
        limit: int,
        log: _LogWriter | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        self._limit, self._log, self._on_line = limit, log, on_line
        self._kept = bytearray()
        self._partial = b""

    def write(self, chunk: bytes) -> None:
        if self._log:
            self._log.write(chunk)
        self._kept += chunk
        del self._kept[: -self._limit]
        if self._on_line:
            *lines, partial = (self._partial + chunk).split(b"\n")
            self._partial = partial[:_TAIL_BYTES]
            for line in lines:
                self._on_line(line.decode(errors="replace"))

    def text(self) -> str:
        return os.fsdecode(bytes(self._kept))


def _pump(child: subprocess.Popen[bytes], out: _Sink, err: _Sink, deadline: float | None) -> bool:
    """Copies output until the child exits. False if the deadline came first."""
    with selectors.DefaultSelector() as selector:
        for pipe, sink in ((child.stdout, out), (child.stderr, err)):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, sink)
        while selector.get_map():
            if deadline is not None and time.monotonic() > deadline:
                return False
            exited = child.poll() is not None
            ready = selector.select(0 if exited else 0.2)
            if exited and not ready:
                return True  # A daemon, such as sccache's, may hold the pipe for ever.
            for key, _ in ready:
                if chunk := os.read(key.fd, 65536):
                    key.data.write(chunk)
                else:
                    selector.unregister(key.fileobj)
    try:
        child.wait(None if deadline is None else max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        return False
    return True


def start_time(pid: int) -> int | None:
    """When a live process started, in clock ticks since boot. Tells a reused pid apart."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if not fields or fields[0] == b"Z" else int(fields[19])


def own_tag() -> str:
    """The prefix that marks every program this process starts."""
    return f"{os.getpid()}:{start_time(os.getpid())}:"


def end_tagged(tag: str, *, group: int | None = None) -> None:
    """Sends SIGTERM, then SIGKILL, to the programs marked with `tag` and to process `group`."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if not (targets := [*_tagged(tag), *([-group] if group else [])]):
            return
        for pid in targets:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            if not _tagged(tag) and not (group and start_time(group)):
                return
            time.sleep(0.05)


def _tagged(tag: str) -> list[int]:
    needle = f"\0{_TAG_VARIABLE}={tag}".encode()
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (pathlib is slower)
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb", 0) as file:  # noqa: PTH123
            if needle in b"\0" + file.read():
                found.append(int(pid))
    return found


@contextlib.contextmanager
def signals_as_exceptions() -> Iterator[None]:
    """Turns the first stop signal into `Interrupted`, and ignores repeats during the clean-up."""

    def interrupt(number: int, _frame: FrameType | None) -> None:
        for stop in previous:
            signal.signal(stop, lambda *_: None)
        raise Interrupted(number)

    # A signal that is ignored already, as under nohup, stays ignored.
    wanted = [stop for stop in _STOP_SIGNALS if signal.getsignal(stop) != signal.SIG_IGN]
    previous = {stop: signal.signal(stop, interrupt) for stop in wanted}
    try:
        yield
    except Interrupted:
        end_tagged(own_tag())  # Other threads' children.
        raise
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)
