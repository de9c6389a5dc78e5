"""Installed builds, their records, and the `current` link."""

from __future__ import annotations

import itertools
import os
import re
import stat
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cached_property
from pathlib import Path
from typing import Literal

from buildkit.errors import InputError
from buildkit.files import link_atomically, list_files
from buildkit.formats import Stored
from buildkit.lock.lockfile import LockFile, Package
from buildkit.migrations import retirements_from_runs
from buildkit.site.layout import Layout
from buildkit.site.model import Site
from buildkit.site.scheduler import Scheduler
from buildkit.site.values import wall_seconds
from buildkit.store.checksums import CHECKSUMS, Checksums
from buildkit.store.inventory import Inventory
from buildkit.store.outside_files import changed_for_build
from buildkit.store.permissions import Audience, make_shared_folder, set_mode, share, share_tree
from buildkit.store.runs import RunResult, finished_runs, now
from buildkit.store.shared_packages import files_of, shared_links

State = Literal["incomplete", "damaged", "built", "proved", "failed"]
#: The files of a build that its inventory does not list.
_UNLISTED = re.compile(
    r"(record|inventory|checksums)\.json|activate\.sh"
    r"|\.activate\.sh\.\w+\.part|(.*/)?__pycache__/.*"
)


class Record(Stored):
    """Describes a build. It is written last, so a build is complete when it has one."""

    FORMAT = "buildkit-record"

    id: str
    created: datetime
    tool: str
    run: str
    compile_key: str
    build_key: str
    #: Made with --ref, --source, --set or --strategy, so it replaces `current` only on request.
    trial: bool
    mutable: bool
    #: Optional libraries that the manifest did not name and CMake did not find.
    lacks: list[str]
    wheel: Package | None
    #: A full build's second wheel.
    backend_wheel: Package | None = None
    lock: LockFile

    @property
    def torch_version(self) -> str:
        compiled = self.wheel.version if self.wheel else self.lock.release
        return self.lock.stock_version or compiled


class Damage(Stored):
    """Written when a build's contents are found changed, and cannot be repaired."""

    FORMAT = "buildkit-damage"

    file: str


@dataclass(frozen=True)
class Build:
    """A virtual environment at its final path."""

    prefix: Path

    @property
    def id(self) -> str:
        return self.prefix.name

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python"

    @property
    def record_path(self) -> Path:
        return self.prefix / "record.json"

    @property
    def inventory_path(self) -> Path:
        return self.prefix / "inventory.json"

    @property
    def damage_path(self) -> Path:
        return self.prefix.parent.with_name("damaged") / f"{self.id}.json"

    @property
    def activation_link(self) -> Path:
        """This link makes `current/activate.sh` the current build's script."""
        return self.prefix / "activate.sh"

    @property
    def pins(self) -> Path:
        return self.prefix.parent.with_name("pins") / self.id

    @property
    def retirement_path(self) -> Path:
        return self.prefix.parent.with_name("retired") / f"{self.id}.json"

    @property
    def withdrawal_path(self) -> Path:
        """Says when `clean` took the modulefile away, ahead of deleting the build."""
        return self.retirement_path.with_name(f"{self.id}.withdrawn.json")

    @property
    def is_current(self) -> bool:
        return self.prefix.parent.with_name("current").resolve() == self.prefix.resolve()

    @property
    def is_in_grace(self) -> bool:
        """Whether it was `current` so recently that `clean` still keeps it."""
        retirement = Retirement.load_if_intact(self.retirement_path)
        return retirement is not None and now() - retirement.at < grace_of(self.record.lock.site)

    @cached_property
    def record(self) -> Record:
        return Record.load(self.record_path)

    @property
    def is_recorded(self) -> bool:
        return self.record_path.exists()

    def complete(self, record: Record) -> None:
        """The group gets access only now, so a later `chmod` by the owner is never undone."""
        names = [] if record.mutable else files_of(self.prefix)
        inventory = Inventory.take(self.prefix, names=names)
        if not record.mutable:
            Checksums.take(self.prefix, inventory.files, names).save(self.prefix / CHECKSUMS)
        inventory.save(self.inventory_path)
        # A develop build is its owner's working tree, whose modes are not the tool's to change.
        is_shared = record.lock.site.build.install != "develop"
        if is_shared:
            share_tree(self.prefix)
        self.make_pins_folder()
        record.save(self.record_path)
        if is_shared:
            share(self.record_path)

    def amend(self, **changes: object) -> None:
        """Only for a develop build, which is compiled again in its place."""
        self.record.model_copy(update=changes).save(self.record_path)
        del vars(self)["record"]

    def make_pins_folder(self) -> None:
        if not self.pins.exists():
            make_shared_folder(self.pins)
            self.open_pins_folder(Audience.at(self.pins))

    def open_pins_folder(self, audience: Audience | None) -> None:
        """Each user of the site can add a pin there, and remove no other's."""
        # Without `permissions`, a site lets all users pin by opening the parent folder to them.
        is_for_all = audience.read == "world" if audience else self.pins.parent.stat().st_mode & 0o2
        writers = stat.S_IWGRP | (stat.S_IRWXO if is_for_all else 0)
        set_mode(self.pins, audience, also=writers | stat.S_ISVTX)

    def own_files(self) -> list[str]:
        """The files that buildkit or Python put into the build, as far as that is known."""
        inventory, names = Inventory.load_if_intact(self.inventory_path), list_files(self.prefix)
        if not inventory:
            return names
        known = {*inventory.files, *shared_links(self.prefix)}
        return [name for name in names if name in known or _UNLISTED.fullmatch(name)]

    def damage(self, *, quick: bool = False) -> str | None:
        """A file that is gone, has another size, or failed `repair`. `quick` checks only .so."""
        if found := Damage.load_if_intact(self.damage_path):
            return found.file
        inventory = Inventory.load_if_intact(self.inventory_path)
        if not inventory or not Record.load_if_intact(self.record_path):
            return "its record"
        if not self.python.exists():
            return "its Python"
        return inventory.first_damaged(self.prefix, ".so" if quick else "")


def longest_job(site: Site) -> timedelta:
    default = Scheduler.model_fields["longest"].default
    longest = site.scheduler.longest if site.scheduler else default
    return timedelta(seconds=wall_seconds(str(longest)))


def grace_of(site: Site) -> timedelta:
    """How long a job may go on using a former `current`."""
    grace = site.clean.grace
    return timedelta(seconds=wall_seconds(grace)) if grace else longest_job(site)


def first_build_id(lock: LockFile) -> str:
    """The id of the first build of these inputs. Later ones add -2, -3 and so on."""
    version = lock.stock_version or lock.release
    return f"{version.partition('+')[0]}-{lock.build_key[:8]}"


def is_build_id_for(build_id: str, lock: LockFile) -> bool:
    """Whether a build of these inputs could have this id."""
    return re.fullmatch(rf"{re.escape(first_build_id(lock))}(-\d+)?", build_id) is not None


class Retirement(Stored):
    """Written when `current` moves away from a build, or when `clean` withdraws its module."""

    FORMAT = "buildkit-retirement"

    at: datetime


class Builds:
    """The builds of one site."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._verdicts: dict[str | None, RunResult] = {}
        self._failed_trials: dict[str | None, RunResult] = {}
        self._older_proofs = finished_runs(layout, "proof")

    def all(self) -> list[Build]:
        folders = self._layout.builds.glob("[!.]*")
        # Another user's build is opened to the group only when it is complete.
        builds = [Build(f) for f in folders if f.is_dir() and os.access(f, os.R_OK | os.X_OK)]

        def age(build: Build) -> float:
            record = Record.load_if_intact(build.record_path)
            return record.created.timestamp() if record else build.prefix.stat().st_mtime

        return sorted(builds, key=age, reverse=True)

    def recorded(self) -> list[Build]:
        """The builds whose record can be read, newest first."""
        return [build for build in self.all() if Record.load_if_intact(build.record_path)]

    def get(self, build_id: str) -> Build:
        recorded = self.recorded()
        if build := next((build for build in recorded if build.id == build_id), None):
            return build
        if any(build.id == build_id and self.state(build) == "damaged" for build in self.all()):
            raise InputError(
                f"Build {build_id} is damaged: its record is gone or changed.",
                fix="Run `build` to make it again.",
            )
        known = ", ".join(build.id for build in recorded[:5])
        raise InputError(
            f"{self._layout.site} has no complete build `{build_id}`.",
            fix=f"Its newest are {known}." if known else "Run `build` first.",
        )

    def matching(self, lock: LockFile) -> Build | None:
        """An undamaged build of exactly these inputs. One that no trial made is preferred."""
        key = lock.build_key
        same = (build for build in self.recorded() if build.record.build_key == key)
        same = (build for build in sorted(same, key=self.is_trial) if not build.damage())
        if lock.site.build.install != "develop":  # That is compiled again in its own place.
            same = (b for b in same if not changed_for_build(b.prefix, self._layout.cache))
        return next(same, None)

    def reserve(self, lock: LockFile) -> Build:
        """The folder for a new build: one that an unfinished attempt left, or an unused one."""
        stem = first_build_id(lock)
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        taken = {run.build for run in finished_runs(self._layout, "proof")}
        builds = (Build(self._layout.builds / name) for name in names if name not in taken)
        return next(build for build in builds if not build.is_recorded)

    def current(self) -> Build | None:
        link = self._layout.current
        return Build(self._layout.builds / link.readlink().name) if link.is_symlink() else None

    def chosen(self, build_id: str | None) -> Build:
        """The build with this id, or by default the current one."""
        if not (build := self.get(build_id) if build_id else self.current()):
            raise InputError(
                f"{self._layout.site} has no current build.",
                fix="Run `build`, or choose a build from `status` with --build.",
            )
        return build

    def make_current(self, build: Build) -> None:
        link = self._layout.current
        if link.exists() and not link.is_symlink():
            raise InputError(f"{link} is not a link that buildkit made.", fix="Move it away.")
        if former := self.current():
            make_shared_folder(former.retirement_path.parent)
            Retirement(at=now()).save(former.retirement_path)
            share(former.retirement_path)
        link_atomically(link, build.prefix.relative_to(link.parent))

    def last_current(self, build: Build) -> datetime | None:
        """When `current` last moved away from the build, if it ever did."""
        recorded = Retirement.load_if_intact(build.retirement_path)
        times = [recorded.at if recorded else None, self._retirements_in_runs.get(build.id)]
        return max(filter(None, times), default=None)

    @cached_property
    def _retirements_in_runs(self) -> dict[str | None, datetime]:
        if not (current := self.current()):
            return {}
        since = datetime.fromtimestamp(self._layout.current.lstat().st_mtime, timezone.utc)
        runs = filter(_made_current, finished_runs(self._layout))
        return retirements_from_runs(current.id, since, ((r.build, r.finished) for r in runs))

    def last_proof(self, build: Build) -> RunResult | None:
        """The latest proof that passed or failed. One that was interrupted does not count.

        A failed trial counts only for a build that a trial made, and that has no other result.
        """
        while build.id not in self._verdicts and (run := next(self._older_proofs, None)):
            if run.proof or any(step.status == "failed" for step in run.steps):
                results = self._failed_trials if run.trial and not run.proof else self._verdicts
                results.setdefault(run.build, run)
        if build.id in self._failed_trials and self.is_trial(build):
            return self._verdicts.get(build.id, self._failed_trials[build.id])
        return self._verdicts.get(build.id)

    def is_trial(self, build: Build) -> bool:
        """Whether a trial made the build, and it has never been `current`."""
        record = Record.load_if_intact(build.record_path)
        was_made_so = record is not None and record.trial
        return was_made_so and build != self.current() and not self.last_current(build)

    def rolled_back(self) -> tuple[str, ...]:
        """The builds that `use` has switched away from since a proof last moved `current`.

        They are read from the runs, which are kept longer than the builds.
        """
        current = self.current()
        switches = (run for run in finished_runs(self._layout, "use") if not run.exit_code)
        if not (current and (switch := next(switches, None)) and switch.build == current.id):
            return ()
        left = set()
        for run in finished_runs(self._layout):
            promoted = any(step.name == "promote" and step.status == "done" for step in run.steps)
            is_earlier = run.started < switch.started
            if is_earlier and (_made_current(run) or (run.kind == "proof" and not run.trial)):
                left.add(run.build)
            if promoted:
                break
        return tuple(sorted(name for name in left if name and name != current.id))

    def state(self, build: Build) -> State:
        verdict = self.last_proof(build)
        if not build.is_recorded and not verdict:
            return "incomplete"
        if build.damage(quick=True):
            return "damaged"
        if not verdict:
            return "built"
        return "proved" if verdict.proof else "failed"


def _made_current(run: RunResult) -> bool:
    """Whether the run's build was `current` when the run ended."""
    promoted = (step.status in ("done", "reused") for step in run.steps if step.name == "promote")
    return any(promoted) or (run.kind == "use" and not run.exit_code)
