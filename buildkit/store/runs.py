"""Runs: one folder for each attempt, proof or switch. Files are added and never rewritten."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from buildkit import __version__
from buildkit.formats import Frozen, Stored
from buildkit.payload.redactor import Redactor
from buildkit.site.layout import Layout
from buildkit.store.permissions import make_shared_folder, share

Kind = Literal["build", "proof", "use", "collectives"]
AnsweringBackend = Literal["buildkit", "source", "unguarded"]
StepStatus = Literal["done", "reused", "skipped", "failed", "not tested", "interrupted"]


def now() -> datetime:
    return datetime.now(timezone.utc)


class CacheUse(Frozen):
    """How many compiles the compiler cache answered, and how many it did not."""

    hits: int
    misses: int


class Diagnosis(Frozen):
    """Why a step failed."""

    log: str
    #: The rule that fits, and where. Empty and 0 if the log showed nothing more than the error.
    cause: str = ""
    line: int = 0
    text: str = ""
    explanation: str = ""
    fix: str = ""


class StepResult(Frozen):
    name: str
    status: StepStatus
    seconds: float
    detail: str
    cache: CacheUse | None = None
    diagnosis: Diagnosis | None = None


class Proof(Frozen):
    """What the smoke test ran on."""

    device: str
    #: `two nodes`, `two GPUs`, `one shared GPU` or `one node`.
    placement: str
    hosts: list[str]
    command: list[str]
    #: Seconds for one allreduce, by its size in bytes.
    seconds: dict[int, float]
    #: What the MPI answered on the ranks when asked whether it takes GPU buffers. "unknown" if it
    #: has no way to be asked. None for a proof on the CPU, and in older records.
    gpu_aware: Literal["yes", "unknown"] | None = None
    #: Which of `AVG` and `bfloat16` a source's own backend could not sum.
    lacks: list[str] = []


class RunStart(Stored):
    FORMAT = "buildkit-run-start"

    id: str
    kind: Kind
    started: datetime
    host: str
    tool: str
    logs: str


class RunResult(RunStart):
    FORMAT = "buildkit-run"

    finished: datetime
    exit_code: int
    error: str | None
    build: str | None
    steps: list[StepResult]
    proof: Proof | None
    #: A trial's failure may be due to its own settings, so it does not count against the build.
    trial: bool = False
    #: The MPI backend that answered in `verify`. `source` is behind the guard.
    backend: AnsweringBackend | None = None


@dataclass
class Run:
    """A run in progress."""

    folder: Path
    start: RunStart
    build: str | None = None
    steps: list[StepResult] = field(default_factory=list)
    proof: Proof | None = None
    trial: bool = False
    backend: AnsweringBackend | None = None
    #: An error, or a line quoted from a log, may hold a secret.
    redactor: Redactor = field(default_factory=lambda: Redactor(os.environ))

    @classmethod
    def begin(cls, layout: Layout, kind: Kind, logs: Path | None = None) -> Run:
        started = now()
        run_id = f"{started:%Y%m%d-%H%M%S.%f}"[:-3] + f"-{kind}-{secrets.token_hex(2)}"
        logs = logs or (layout.logs or layout.runs) / run_id
        start = RunStart(
            id=run_id,
            kind=kind,
            started=started,
            host=socket.gethostname(),
            tool=__version__,
            logs=str(logs),
        )
        make_shared_folder(layout.runs)
        start.save(layout.runs / run_id / "start.json")
        return cls(layout.runs / run_id, start)

    @property
    def logs(self) -> Path:
        return Path(self.start.logs)

    def finish(self, exit_code: int, error: str | None = None) -> None:
        result = RunResult(
            **self.start.model_dump(),
            finished=now(),
            exit_code=exit_code,
            error=error,
            build=self.build,
            steps=self.steps,
            proof=self.proof,
            trial=self.trial,
            backend=self.backend,
        )
        cleaned = self.redactor.data(result.model_dump(mode="json"))
        RunResult(**cleaned).save(self.folder / "result.json")
        share(self.folder, self.folder / "result.json")  # It tells the group what is proved.


def finished_runs(layout: Layout, kind: Kind | None = None) -> Iterator[RunResult]:
    """The finished runs, newest first. Each is read only when it is needed."""
    for folder in sorted(layout.runs.glob(f"*-{kind}-*" if kind else "*"), key=str, reverse=True):
        with contextlib.suppress(PermissionError):  # Another user's run, still under way.
            if result := RunResult.load_if_intact(folder / "result.json"):
                yield result
