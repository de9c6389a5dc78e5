"""Which builds `clean` keeps, and why."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cached_property

from buildkit.files import list_files
from buildkit.lock.lockfile import LockFile
from buildkit.process import Runner
from buildkit.releases.leases import leases_of
from buildkit.releases.pins import pins_of
from buildkit.releases.publication import Publisher
from buildkit.site.layout import Layout
from buildkit.store.builds import Build, Builds, Record, Retirement, State, first_build_id
from buildkit.store.guard import guard_of
from buildkit.store.runs import finished_runs, now

#: Most file systems record a read only if the last recorded one is this old (`relatime`).
_ACCESS_TIME_STEP = timedelta(days=1)
#: The nodes' clocks differ, and a read that soon after a proof was the proof's own.
_CLOCK_SLACK = timedelta(minutes=10)
#: The reason of a build that stays for now, but whose modulefile must go.
TO_WITHDRAW = (
    "a job may still use it, which a noatime file system does not show, so only its module is "
    "removed now"
)


@dataclass(frozen=True)
class Decision:
    build: Build
    stays: bool
    reason: str


@dataclass(frozen=True)
class Retention:
    layout: Layout
    keep: int
    #: How long a job may go on using a former `current`.
    grace: timedelta
    #: For asking the scheduler about jobs.
    runner: Runner
    #: Whether mutable builds may go too.
    mutable: bool = False
    #: Whether another run holds the site, as it may during a dry run.
    is_busy: bool = False

    @cached_property
    def _builds(self) -> Builds:
        return Builds(self.layout)

    def decisions(self) -> Iterator[Decision]:
        """Newest first."""
        seen: Counter[tuple[State, bool]] = Counter()
        is_newer_than_current = True
        for build in self._builds.all():
            if not self._is_ours(build):
                yield Decision(build, True, "buildkit did not make it")
                continue
            state, is_mutable = self._builds.state(build), _is_mutable(build)
            is_newer_than_current &= build != self._builds.current()
            # Trials are counted separately, so that they never push out a build to roll back to.
            is_trial = self._builds.is_trial(build)
            seen[state, is_trial] += not is_mutable
            rank, kind = seen[state, is_trial], " trials" if is_trial else ""
            if reason := self._in_use(build, state):
                yield Decision(build, True, reason)
            elif is_mutable:
                yield Decision(build, not self.mutable, "mutable; only --mutable deletes it")
            elif state == "proved" and rank <= self.keep:
                yield Decision(build, True, f"among the {self.keep} newest proved{kind}")
            elif state in ("built", "failed") and is_newer_than_current and rank == 1:
                yield Decision(build, True, f"the newest {state} one; `smoke` may yet prove it")
            elif foreign := _foreign_file(build):
                yield Decision(build, True, f"holds {foreign}, which buildkit did not put there")
            elif state == "proved" and (reason := self._may_be_loaded_unseen(build)):
                yield Decision(build, True, reason)
            else:
                yield Decision(
                    build, False, "older, and not in use" if state == "proved" else state
                )

    def _in_use(self, build: Build, state: State) -> str | None:
        if build == self._builds.current():
            return "current"
        if holder := held_by(build, self.runner):
            return holder
        if self.is_busy and state in ("incomplete", "built"):
            return "another run may be making it"
        left = self._builds.last_current(build)
        if left and now() - left < self.grace:
            return f"was current until {left.astimezone():%F %R}, so a job may still use it"
        loaded = self._last_loaded(build) if self.grace and state == "proved" else None
        if loaded and now() - loaded < self.grace + _ACCESS_TIME_STEP:
            return f"was loaded on {loaded.astimezone():%F}, so a job may still use it"
        return None

    def _last_loaded(self, build: Build) -> datetime | None:
        """`module load` and a copied environment leave no trace but a file's access time."""
        proof, guard = self._builds.last_proof(build), guard_of(build.prefix)
        # Only a build without the guard is sure to have a library of its own.
        libraries = build.prefix.glob("lib/python*/site-packages/torch/lib/libtorch_cpu.so")
        for file in [guard] if guard else libraries:
            with contextlib.suppress(OSError):
                read = datetime.fromtimestamp(file.stat().st_atime, timezone.utc)
                return read if proof and read > proof.finished + _CLOCK_SLACK else None
        return None

    def _may_be_loaded_unseen(self, build: Build) -> str | None:
        """Without access times, a build is unused only once no job can have loaded its module."""
        if not self.grace or not os.statvfs(build.prefix).f_flag & os.ST_NOATIME:
            return None
        withdrawal = Retirement.load_if_intact(build.withdrawal_path)
        if not withdrawal or Publisher(self.layout).module_of(build):
            return TO_WITHDRAW
        if now() - withdrawal.at >= self.grace:
            return None
        return f"had a module until {withdrawal.at.astimezone():%F %R}, so a job may still use it"

    def _is_ours(self, build: Build) -> bool:
        if build.prefix.is_symlink():
            return False
        if record := Record.load_if_intact(build.record_path):
            return record.id == build.id
        return bool({build.id, re.sub(r"-\d{1,4}$", "", build.id)} & self._names_in_runs)

    @cached_property
    def _names_in_runs(self) -> set[str | None]:
        """A run that was killed names no build, but its lock file tells which it would make."""
        locks = self.layout.lock_files()
        killed = (
            LockFile.load_if_intact(p) for p in locks if not p.with_name("result.json").exists()
        )
        named = {run.build for run in finished_runs(self.layout)}
        return named | {first_build_id(lock) for lock in killed if lock}


def held_by(build: Build, runner: Runner) -> str | None:
    """Describes the pins or launches that keep a build from being deleted."""
    if pins := pins_of(build):
        return f"pinned by {'; '.join(pins)}"
    launches = leases_of(build, runner)
    return f"in use by {'; '.join(launches)}" if launches else None


def _is_mutable(build: Build) -> bool:
    """A develop build's tree may hold its user's edits before the build is complete."""
    record = Record.load_if_intact(build.record_path)
    return record.mutable if record else (build.prefix / "src").exists()


def _foreign_file(build: Build) -> str | None:
    return min(set(list_files(build.prefix)).difference(build.own_files()), default=None)
