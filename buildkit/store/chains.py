"""A chain is the scheduler's jobs for one build, with the folder that holds their files."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from buildkit.formats import Frozen, Stored
from buildkit.schedulers.job_shapes import Task
from buildkit.site.layout import Layout
from buildkit.site.scheduler import SchedulerKind
from buildkit.store.runs import Proof


class ChainJob(Frozen):
    name: str
    task: Task
    #: The scheduler's job id. It is empty until the job is submitted.
    id: str = ""

    def __str__(self) -> str:
        return f"job {self.id} ({self.name})"


class ChainSpec(Stored):
    """What the jobs are to do."""

    FORMAT = "buildkit-chain"

    site: str
    submitted: datetime
    scheduler: SchedulerKind
    #: A digest of the manifest and flags, by which the same command finds its jobs again.
    request: str
    jobs: list[ChainJob]
    workspace: str
    releases: str
    logs: str
    lock: str
    #: What was pinned, in words.
    source: str
    carried: str | None
    #: The build to prove, if it needs no compile.
    build: str | None
    until: str
    force: bool
    trial: bool
    promote: bool
    skip: list[str]
    rolled_back: list[str]


class ChainSettings(Stored):
    """The resolved manifest. It may hold secrets, so only its owner can read it."""

    FORMAT = "buildkit-chain-settings"

    manifest: dict[str, Any]
    as_built: dict[str, str]


class JobResult(Stored):
    FORMAT = "buildkit-job"

    exit_code: int = 0
    build: str | None = None
    proof: Proof | None = None
    #: The job stopped itself shortly before its time limit.
    is_unfinished: bool = False
    #: A signal from outside ended the job.
    was_stopped: bool = False
    #: The result includes the scheduler's state, and was not written by the job itself.
    is_final: bool = False
    error: str = ""
    fix: str = ""
    #: The step that failed, with the last lines of its program.
    step: str | None = None
    tail: list[str] = []


@dataclass(frozen=True)
class Chain:
    folder: Path
    spec: ChainSpec

    @classmethod
    def open(cls, folder: Path) -> Chain:
        return cls(folder, ChainSpec.load(folder / "chain.json"))

    @classmethod
    def latest(cls, layout: Layout) -> Chain | None:
        for path in sorted(layout.jobs.glob("*/chain.json"), reverse=True):
            if (spec := ChainSpec.load_if_intact(path)) and spec.jobs[0].id:
                return cls(path.parent, spec)
        return None

    def save(self) -> None:
        self.spec.save(self.folder / "chain.json")

    @property
    def layout(self) -> Layout:
        return Layout(self.spec.site, Path(self.spec.workspace), Path(self.spec.releases), None)

    @property
    def ids(self) -> list[str]:
        return [job.id for job in self.spec.jobs if job.id]

    @property
    def settings(self) -> Path:
        return self.folder / "settings.json"

    def file(self, job: ChainJob, suffix: Literal["sh", "out", "events", "json"]) -> Path:
        return self.folder / f"{job.name}.{suffix}"

    def result(self, job: ChainJob) -> JobResult | None:
        return JobResult.load_if_intact(self.file(job, "json"))
