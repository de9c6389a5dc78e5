"""Choosing the build, or the attempt at one, that a bundle of a site is about."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit.formats import StoredT
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.releases.active import active_build
from buildkit.site.layout import Layout
from buildkit.store.builds import Build, Builds
from buildkit.store.locks import SiteLock
from buildkit.store.runs import RunResult, RunStart


@dataclass(frozen=True)
class Subject:
    """The build or the attempt that a bundle describes."""

    state: str
    #: None unless the build has a record.
    build: Build | None = None
    #: The runs that made and proved it, oldest first.
    runs: tuple[Path, ...] = ()
    #: Whether the user's shell has this build, or a venv on it, active.
    is_active: bool = False

    @property
    def lock_file(self) -> Path | None:
        files = (run / "lock.json" for run in reversed(self.runs))
        return next((file for file in files if _load(LockFile, file)), None)

    @property
    def lock(self) -> LockFile | None:
        if self.build:
            return self.build.record.lock
        return LockFile.load(file) if (file := self.lock_file) else None

    @property
    def log_folders(self) -> list[Path]:
        starts = (_load(RunStart, run / "start.json") for run in self.runs)
        return list(dict.fromkeys(Path(start.logs) for start in starts if start))


def choose_subject(layout: Layout, environ: Mapping[str, str], build_id: str) -> Subject:
    """The named build, the active one, the last attempt if it went wrong, or else `current`."""
    builds, active = Builds(layout), active_build(environ)
    chosen = builds.get(build_id) if build_id else None
    if not chosen and active and active.prefix.parent.resolve() == layout.builds.resolve():
        if not active.is_recorded:
            return Subject("deleted", is_active=True)
        chosen = Build(layout.builds / active.id)
    is_active = bool(chosen and active and active.prefix.resolve() == chosen.prefix.resolve())
    runs = sorted([*layout.runs.glob("*-build-*"), *layout.runs.glob("*-proof-*")])
    if not chosen:
        recorded, current = {build.id: build for build in builds.recorded()}, builds.current()
        chosen = recorded.get(current.id) if current else None
        if runs and (not chosen or _is_users_attempt(runs[-1], layout, environ)):
            last = _load(RunResult, runs[-1] / "result.json")
            made = recorded.get(last.build or "") if last else None
            is_queued = last and last.steps and last.steps[-1].name == "submit"
            if made and last and any(step.status == "failed" for step in last.steps):
                return Subject("failed", made, _runs_of(runs, [made.record.run, last.id]))
            has_passed = last and not last.exit_code and not is_queued
            chosen = (chosen or made) if has_passed else made
            if not chosen:
                state = "failed" if last and last.exit_code else "unfinished"
                return Subject(state, None, _runs_of(runs, [runs[-1].name]))
        if not (chosen := chosen or next(iter(recorded.values()), None)):
            return Subject("never started")
    proof = builds.last_proof(chosen)
    ids = [chosen.record.run, *([proof.id] if proof else [])]
    return Subject(builds.state(chosen), chosen, _runs_of(runs, ids), is_active)


def _is_users_attempt(run: Path, layout: Layout, environ: Mapping[str, str]) -> bool:
    """False while it still runs, as a nightly may, and for those who only use the site's builds."""
    if not is_maintainer(layout) or not os.access(run, os.R_OK | os.X_OK):
        return False
    try:
        return not SiteLock(layout.site_lock, Environment(environ).runner()).holder()
    except PermissionError:  # A colleague's run holds the site.
        return False


def is_maintainer(layout: Layout) -> bool:
    home = layout.builds.parent
    return os.access(home, os.W_OK) or not os.access(home, os.F_OK)


def _load(kind: type[StoredT], path: Path) -> StoredT | None:
    return kind.load_if_intact(path) if os.access(path, os.R_OK) else None


def _runs_of(runs: list[Path], ids: list[str]) -> tuple[Path, ...]:
    """All runs of the commands that made `ids`. One command's runs share a folder of logs."""
    starts = {run: _load(RunStart, run / "start.json") for run in runs}
    logs = {start.logs for start in starts.values() if start and start.id in ids}
    return tuple(run for run, start in starts.items() if start and start.logs in logs)
