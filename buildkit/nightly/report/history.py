"""A site's nights, and between them the builds and proofs that were started by hand."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from buildkit.errors import NotRunError
from buildkit.nightly.nights import (
    Allreduce,
    Night,
    NightFailure,
    NightOutcome,
    build_and_proof_runs,
    read_nights,
)
from buildkit.nightly.step_collector import StepCollector
from buildkit.pipeline.events import Reporter
from buildkit.site.layout import Layout
from buildkit.store.builds import Builds
from buildkit.store.runs import RunResult

Mark = Literal["built", "unchanged", "slow", "failed", "not run", "not proved"]


@dataclass(frozen=True)
class HistoryEntry:
    #: A command that was started by hand is converted to a night.
    night: Night
    by_hand: bool

    @property
    def mark(self) -> Mark:
        night = self.night
        if night.is_good and not night.allreduce and self.by_hand:
            return "not proved"
        return "slow" if night.is_good and night.slowdowns else night.outcome


@dataclass(frozen=True)
class SiteHistory:
    site: str
    current: str | None
    #: Oldest first.
    entries: list[HistoryEntry]


def read_history(layout: Layout, since: datetime) -> SiteHistory:
    nights = list(itertools.takewhile(lambda night: night.started >= since, read_nights(layout)))
    entries = [HistoryEntry(night, by_hand=False) for night in nights]
    known = {run for night in nights for run in night.runs}
    runs = list(itertools.takewhile(lambda run: run.started >= since, _other_runs(layout, known)))
    # The runs of one command share their logs.
    for _, group in itertools.groupby(reversed(runs), key=lambda run: run.logs):
        entries.append(HistoryEntry(_as_night(layout.site, list(group)), by_hand=True))
    current = Builds(layout).current()
    entries.sort(key=lambda entry: entry.night.started)
    return SiteHistory(layout.site, current.id if current else None, entries)


def _other_runs(layout: Layout, known: set[str]) -> Iterator[RunResult]:
    """Newest first. Selecting them by name saves opening thousands of files."""
    for name in sorted(build_and_proof_runs(layout) - known, reverse=True):
        with contextlib.suppress(PermissionError):
            if run := RunResult.load_if_intact(layout.runs / name / "result.json"):
                yield run


def _as_night(site: str, runs: Sequence[RunResult]) -> Night:
    collector, last = StepCollector(Reporter(), on_step=lambda _: None), runs[-1]
    for step in (step for run in runs for step in run.steps):
        collector.step_finished(step)
    is_made = any(step.name == "install" and step.status == "done" for step in collector.steps)
    outcome: NightOutcome = "built" if is_made else "unchanged"
    failure, ended = None, collector.unfinished_step
    if last.exit_code == NotRunError.exit_code:
        outcome = "not run"
    elif last.exit_code and last.exit_code < 128 and (not ended or ended.status == "failed"):
        outcome = "failed"
    if last.exit_code:
        failure = NightFailure(
            exit_code=last.exit_code,
            error=last.error or "",
            step=ended.name if ended else "",
            diagnosis=ended.diagnosis if ended else None,
        )
    return Night(
        id=runs[0].id,
        site=site,
        host=last.host,
        started=runs[0].started,
        finished=last.finished,
        outcome=outcome,
        build=last.build,
        logs=last.logs,
        steps=collector.steps,
        failure=failure,
        allreduce=Allreduce(**last.proof.model_dump()) if last.proof else None,
    )
