"""Choosing the build, or the attempt at one, that a bundle of a site is about."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit.lock.lockfile import LockFile
from buildkit.site.layout import Layout
from buildkit.store.builds import Build, Builds
from buildkit.store.runs import RunResult, RunStart


@dataclass(frozen=True)
class Subject:
    """The build or the attempt that a bundle describes."""

    state: str
    #: None unless the build has a record.
    build: Build | None = None
    #: The runs that made and proved it, oldest first.
    runs: tuple[Path, ...] = ()

    @property
    def lock_file(self) -> Path | None:
        files = (run / "lock.json" for run in reversed(self.runs))
        return next((file for file in files if LockFile.load_if_intact(file)), None)

    @property
    def lock(self) -> LockFile | None:
        if self.build:
            return self.build.record.lock
        return LockFile.load(file) if (file := self.lock_file) else None

    @property
    def log_folders(self) -> list[Path]:
        starts = (RunStart.load_if_intact(run / "start.json") for run in self.runs)
        return list(dict.fromkeys(Path(start.logs) for start in starts if start))


def choose_subject(layout: Layout, environ: Mapping[str, str], build_id: str) -> Subject:
    """The named build, the active one, the last attempt if it went wrong, or else `current`."""
    builds = Builds(layout)
    recorded = {build.id: build for build in builds.recorded()}
    active = Path(environ.get("VIRTUAL_ENV", "")).resolve().name
    chosen = builds.get(build_id) if build_id else recorded.get(active)
    runs = sorted([*layout.runs.glob("*-build-*"), *layout.runs.glob("*-proof-*")])
    if runs and not chosen:
        last = RunResult.load_if_intact(runs[-1] / "result.json")
        is_queued = last and last.steps and last.steps[-1].name == "submit"
        chosen = recorded.get(last.build or "") if last else None
        if last and not last.exit_code and not is_queued:
            current = builds.current()
            chosen = recorded.get(current.id if current else "") or chosen
        elif chosen and last and any(step.status == "failed" for step in last.steps):
            return Subject("failed", chosen, _runs_of(runs, [chosen.record.run, last.id]))
        if not chosen:
            state = "failed" if last and last.exit_code else "unfinished"
            return Subject(state, None, _runs_of(runs, [runs[-1].name]))
    if not (chosen := chosen or next(iter(recorded.values()), None)):
        return Subject("never started")
    proof = builds.last_proof(chosen)
    ids = [chosen.record.run, *([proof.id] if proof else [])]
    return Subject(builds.state(chosen), chosen, _runs_of(runs, ids))


def _runs_of(runs: list[Path], ids: list[str]) -> tuple[Path, ...]:
    """All runs of the commands that made `ids`. One command's runs share a folder of logs."""
    starts = {run: RunStart.load_if_intact(run / "start.json") for run in runs}
    logs = {start.logs for start in starts.values() if start and start.id in ids}
    return tuple(run for run, start in starts.items() if start and start.logs in logs)
