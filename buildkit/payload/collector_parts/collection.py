"""Holding the collected files, running programs under a deadline, and writing the archive."""

import contextlib
import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tarfile
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Set

from ..redactor import Redactor
from ..secret_patterns import REMOVED
from ..text import MAX_FILE_BYTES, READ_ERRORS, first_lines, open_text, to_bytes, to_text
from .bundle_format import FORMAT, INDEX, VERSION
from .request import SECONDS, RequestError, user_name

_GRACE_SECONDS = 4


class ProgramResult(NamedTuple):
    #: None if the program did not start or did not finish.
    status: Optional[int]
    stdout: str
    stderr: str


class _File(NamedTuple):
    #: Text, or any JSON value if the kind is `data`.
    content: Any
    #: How to redact it: `prose`, `code`, `data` or `quoted`. Quoted text is redacted like prose,
    #: but no secrets are learnt from it, because it contains code.
    kind: str
    about: str
    origin: str
    is_program: bool


class Collection:
    """The files and facts gathered so far. Secrets are removed in one place: `write`."""

    def __init__(self, environ: Mapping[str, str], seconds: float = SECONDS) -> None:
        #: The environment in which torch is imported and programs are run.
        self.environ = dict(environ)
        self.redactor = Redactor(environ)
        self.index: Dict[str, Any] = {"paths": {}, "notes": []}
        seconds = min(seconds, threading.TIMEOUT_MAX / 2)  # The longest possible wait.
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._files: Dict[str, _File] = {}
        #: The redacted contents of the files that `write` has already handled.
        self._members: Dict[str, bytes] = {}
        self._running: Set[int] = set()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def note(self, text: str) -> None:
        if text not in self.index["notes"]:
            self.index["notes"].append(text)

    @contextlib.contextmanager
    def noting_unreadable(self) -> Iterator[None]:
        """Turns an OSError in the block into a note, so that the bundle is still written."""
        try:
            yield
        except OSError as error:
            self.note_left_out(error.filename or "A file", error)

    def note_left_out(self, path: object, error: BaseException) -> None:
        self.note(f"{path} is left out: {getattr(error, 'strerror', None) or error}.")

    def add(
        self,
        name: str,
        content: Any,
        about: str = "",
        origin: object = "",
        kind: str = "prose",
        is_program: bool = False,
    ) -> None:
        """Adds a file to the bundle. Without `about`, it gets no line of its own in the listing."""
        file = _File(content, kind, about, str(origin), is_program)
        folder, _, base = name.rpartition("/")
        number = 1
        while self._files.setdefault(name, file)[:2] != file[:2]:
            number += 1
            name = f"{folder}/{number}-{base}".lstrip("/")

    def add_file(self, path: Path, name: str, about: str, kind: str = "prose") -> str:
        """Adds a file from disk and returns its text. A `name` that ends with / is a folder."""
        try:
            with open_text(path) as file:
                text = file.read(MAX_FILE_BYTES + 1)
            if len(text) > MAX_FILE_BYTES or "\0" in text:
                raise ValueError("it is too large, or not text")
            content = json.loads(text) if kind == "data" else text
        except READ_ERRORS as error:
            self.note_left_out(path, error)
            return ""
        self.add(member_name(name, path), content, about, path, kind)
        return text

    def which(self, name: str) -> Optional[str]:
        return shutil.which(name, path=self.environ.get("PATH", os.defpath))

    def capture(
        self, argv: Sequence[object], cwd: object = None, **variables: str
    ) -> ProgramResult:
        """Runs a program. Its output goes to files, because a daemon could keep a pipe open."""
        words = [str(word) for word in argv]
        program = self.which(words[0])
        if not program:
            return ProgramResult(None, "", f"{words[0]} was not found")
        if self.seconds_left <= 0:
            self.note("Time ran out before all programs had run. Raise --seconds.")
            return ProgramResult(None, "", "the time was up")
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                child = subprocess.Popen(
                    [program, *words[1:]],
                    cwd=str(cwd) if cwd else None,
                    env=dict(self.environ, **variables),
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
            except OSError as error:
                self.note(f"{words[0]} was not run: {error}.")
                return ProgramResult(None, "", str(error))
            self._running.add(child.pid)
            try:
                child.wait(self.seconds_left)
            except subprocess.TimeoutExpired:
                self.note(f"{words[0]} did not finish in time. Raise --seconds to wait longer.")
            status = child.returncode
            if status is None:
                _kill_group(child.pid)
                with contextlib.suppress(subprocess.TimeoutExpired):  # Stuck on a file system.
                    child.wait(1)
            self._running.discard(child.pid)
            out.seek(0)
            err.seek(0)
            return ProgramResult(
                status, *(os.fsdecode(file.read(16 * MAX_FILE_BYTES)) for file in (out, err))
            )

    def report(self, name: str, about: str, *commands: Sequence[str]) -> List[str]:
        """Runs the commands that are installed, adds a transcript, and returns each stdout."""
        transcript, outputs = "", []
        for argv in commands:
            result = self.capture(argv) if self.which(argv[0]) else None
            outputs.append(result.stdout if result and result.status == 0 else "")
            if result:
                output = first_lines(result.stdout + result.stderr, MAX_FILE_BYTES // 8)
                transcript += "$ {}\n{}\n".format(" ".join(map(shlex.quote, argv)), output)
        if transcript:
            self.add(name, transcript, about)
        return outputs

    def gather(self, *parts: Callable[["Collection"], object]) -> None:
        """Runs the parts in threads, so that one that hangs or fails does not stop the others."""

        def run(part: Callable[[Collection], object]) -> None:
            try:
                with self.noting_unreadable():
                    part(self)
            except Exception as error:
                self.note(f"Something could not be collected: {error!r}.")

        # Loading the modules may already have used up the time, so allow half of it again.
        self._deadline = max(self._deadline, time.monotonic() + self._seconds / 2)
        # They are daemons, because a thread that hangs on a file system cannot be stopped.
        threads = [threading.Thread(target=run, args=[part], daemon=True) for part in parts]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(max(0, self.seconds_left + _GRACE_SECONDS))
        finally:
            self._deadline = 0
            for group in list(self._running):
                _kill_group(group)
        if any(thread.is_alive() for thread in threads):
            self.note("Some files could not be read in time. Raise --seconds to wait longer.")

    def write(self, output: Path) -> Dict[str, Any]:
        """Writes the archive atomically, and returns its index."""
        files = dict(self._files)
        new = {name: file for name, file in files.items() if name not in self._members}
        for file in new.values():
            if file.kind in ("prose", "data"):
                self.redactor.learn(
                    file.content if file.kind == "prose" else to_text(_json_bytes(file.content))
                )
        self._members.update({name: self._redacted(file) for name, file in new.items()})
        members = dict(sorted(self._members.items()))
        entries = [
            {
                "name": name,
                "about": file.about,
                "origin": file.origin,
                "size": len(members[name]),
                "removed": members[name].count(REMOVED.encode()),
            }
            for name, file in sorted(files.items(), key=lambda item: ("/" in item[0], item[0]))
            if file.about
        ]
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        index = {"format": FORMAT, "version": VERSION, "created": created, "user": user_name()}
        encoded = _json_bytes(self.redactor.data({**index, **self.index, "files": entries}))
        part = output.with_name(f".{output.name}.{os.getpid()}.part")
        try:
            part.touch(0o600)  # It may hold copies of files that only their owner can read.
            with tarfile.open(str(part), "w:gz", format=tarfile.GNU_FORMAT, compresslevel=6) as tar:
                for name, data in [(INDEX, encoded), *members.items()]:
                    member = tarfile.TarInfo("bundle/" + name)
                    member.size, member.mtime = len(data), int(time.time())
                    member.mode = 0o755 if name != INDEX and files[name].is_program else 0o644
                    tar.addfile(member, io.BytesIO(data))
            part.replace(output)
        except OSError as error:
            cause = f"Cannot write {output}: {error.strerror}."
            raise RequestError(cause, "Choose another folder with --output.") from error
        finally:
            with contextlib.suppress(OSError):
                part.unlink()
        return dict(json.loads(encoded.decode()))

    def _redacted(self, file: _File) -> bytes:
        if file.kind == "data":
            return _json_bytes(self.redactor.data(file.content))
        return to_bytes(self.redactor.text(file.content, is_code=file.kind == "code"))


def _json_bytes(value: object) -> bytes:
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    return to_bytes(text).decode("utf-8", "replace").encode()


def _kill_group(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def member_name(name: str, path: Path) -> str:
    if not name.endswith("/"):
        return name
    return name + re.sub(r"[^\w.+-]+|\.gz$", "_", path.name, flags=re.ASCII)
