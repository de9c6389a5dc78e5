"""Nights: one file for each, which holds all that the mail and the report say of it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

from buildkit.formats import Frozen, Stored
from buildkit.site.layout import Layout
from buildkit.store.permissions import share
from buildkit.store.runs import Diagnosis, StepResult

NightOutcome = Literal["built", "unchanged", "failed", "not run"]


class Commit(Frozen):
    id: str
    author: str
    subject: str


class Allreduce(Frozen):
    """The proof's times. Only those of one device and placement can be compared."""

    device: str
    placement: str
    #: Seconds for one allreduce, by its size in bytes.
    seconds: dict[int, float]


class Slowdown(Frozen):
    """An allreduce that took longer than its history allows."""

    size: int
    #: The best of the night's proofs.
    seconds: float
    #: The median of the earlier nights, and how many they were.
    usual: float
    nights: int


class NightFailure(Frozen):
    """Why a night failed, or was not run."""

    exit_code: int
    error: str
    fix: str = ""
    #: Empty if it was outside any step.
    step: str = ""
    diagnosis: Diagnosis | None = None


class Night(Stored):
    FORMAT = "buildkit-night"

    #: Begins with the time in UTC, so that ids sort.
    id: str
    site: str
    host: str
    started: datetime
    finished: datetime
    outcome: NightOutcome
    #: The build that it made or proved, or tried to.
    build: str | None = None
    #: `current` when it ended.
    current: str | None = None
    runs: list[str] = []
    logs: str | None = None
    commit: str | None = None
    #: How its inputs differ from those of the last good build.
    reasons: list[str] = []
    #: The host's kernel, operating system and GPU driver, which are in no cache key.
    system: dict[str, str] = {}
    #: What changed on the machine since the last good night.
    machine_changes: list[str] = []
    #: The newest commits since the last good build, newest first, and how many there are in all.
    commits: list[Commit] = []
    commit_count: int = 0
    #: One for each step, in order. A compile that took several jobs is summed.
    steps: list[StepResult] = []
    failure: NightFailure | None = None
    allreduce: Allreduce | None = None
    slowdowns: list[Slowdown] = []

    @property
    def is_good(self) -> bool:
        return self.outcome in ("built", "unchanged")


def nights_folder(layout: Layout) -> Path:
    return layout.releases / layout.site / "nights"


def build_and_proof_runs(layout: Layout) -> set[str]:
    """The ids of those runs, taken from their folders' names."""
    return {run.name for kind in ("build", "proof") for run in layout.runs.glob(f"*-{kind}-*")}


def save_night(layout: Layout, night: Night) -> None:
    night.save(path := nights_folder(layout) / f"{night.id}.json")
    share(path)


def read_nights(layout: Layout) -> Iterator[Night]:
    """Newest first, read as they are asked for. A damaged file is skipped."""
    for path in sorted(nights_folder(layout).glob("[0-9]*.json"), key=str, reverse=True):
        if night := Night.load_if_intact(path):
            yield night
