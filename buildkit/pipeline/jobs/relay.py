"""Sends a job's progress to whoever follows it, through a file of JSON lines."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

from buildkit.pipeline.events import Reporter
from buildkit.store.runs import StepResult

_HEADER = {"format": "buildkit-job-events", "version": 1}
_PROGRESS_SECONDS = 5


class Sender(Reporter):
    """Writes each event to the file, and also passes it to `reporter`."""

    def __init__(self, path: Path, reporter: Reporter) -> None:
        self._path, self._reporter = path, reporter
        self._last_progress = 0.0
        self._send(**_HEADER)

    def step_started(self, name: str) -> None:
        self._send(started=name)
        self._reporter.step_started(name)

    def progress(self, done: int, total: int, seconds_left: float | None = None) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self._send(progress=[done, total, seconds_left])
        self._reporter.progress(done, total, seconds_left)

    def step_finished(self, result: StepResult) -> None:
        self._send(finished=result.model_dump(mode="json"))
        self._reporter.step_finished(result)

    def job_changed(self, text: str) -> None:
        self._send(job=text)
        self._reporter.job_changed(text)

    def note(self, text: str) -> None:
        self._send(note=text)
        self._reporter.note(text)

    def _send(self, **event: object) -> None:
        with contextlib.suppress(OSError), self._path.open("a") as file:
            file.write(json.dumps(event) + "\n")


class GrowingFile:
    """A file that another host appends to."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def chunks(self) -> Iterator[bytes]:
        # Opened anew each time, which is when NFS looks at the server's copy.
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            while chunk := file.read(1 << 20):
                self._offset += len(chunk)
                yield chunk


class Receiver:
    def __init__(self, path: Path, reporter: Reporter) -> None:
        self._file, self._reporter, self._partial = GrowingFile(path), reporter, b""

    def replay(self) -> None:
        """Tells the reporter what is new."""
        *lines, self._partial = b"".join([self._partial, *self._file.chunks()]).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError):  # Cut short by a kill or a full disk.
                match json.loads(line):
                    case {"started": name}:
                        self._reporter.step_started(name)
                    case {"progress": [done, total, *seconds_left]}:
                        self._reporter.progress(done, total, *seconds_left)
                    case {"finished": result}:
                        self._reporter.step_finished(StepResult.model_validate(result))
                    case {"job": text}:
                        self._reporter.job_changed(text)
                    case {"note": text}:
                        self._reporter.note(text)
