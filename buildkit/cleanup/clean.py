"""Deletes what no user, job or run still needs."""

from __future__ import annotations

import contextlib
import errno
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Literal

from buildkit.cleanup import leftovers
from buildkit.cleanup.retention import TO_WITHDRAW, Retention, held_by
from buildkit.errors import BuildkitError, InputError, SiteBusyError
from buildkit.files import remove
from buildkit.machine.environment import Environment
from buildkit.process import Runner
from buildkit.releases.publication import Publisher
from buildkit.site.layout import Layout, user_cache
from buildkit.site.manifest import Manifest
from buildkit.site.model import Site
from buildkit.store.builds import Build, Builds, Record, Retirement, grace_of, longest_job
from buildkit.store.locks import SiteLock, busy_error
from buildkit.store.ownership import OWNER_FILE, check_owner
from buildkit.store.permissions import make_shared_folder, share
from buildkit.store.runs import now
from buildkit.store.site_lookup import locate_site
from buildkit.toolchain.host_probe import unset_error

Kind = Literal["build", "packages", "scratch", "launch", "logs", "tree", "cache"]
#: Files count as abandoned at this age, unless a scheduler's time limit gives a shorter one.
_AGE_WITHOUT_TIME_LIMIT = timedelta(days=30)
_SHORTEST_SCRATCH_AGE = timedelta(days=2)


@dataclass(frozen=True, kw_only=True)
class CleanOptions:
    #: Default: the manifest's clean.keep.
    keep: int | None = None
    mutable: bool = False
    trees: bool = False
    caches: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str
    paths: tuple[Path, ...]
    #: Bytes on disk.
    size: int
    reason: str

    @classmethod
    def of(
        cls, kind: Kind, path: Path, reason: str, links_seen: Counter[int] | None = None
    ) -> Item:
        name = path.name if kind == "build" else str(path)
        return cls(kind, name, (path,), leftovers.disk_usage(path, links_seen), reason)


@dataclass
class CleanResult:
    #: In a dry run, what would be removed.
    removed: list[Item] = field(default_factory=list)
    kept: list[Item] = field(default_factory=list)
    #: What could not be removed, with the error as its reason.
    failed: list[Item] = field(default_factory=list)

    @property
    def freed(self) -> int:
        return sum(item.size for item in self.removed)


def clean_site(
    manifest: Manifest, environ: Mapping[str, str], options: CleanOptions
) -> CleanResult:
    """Holds the site's lock meanwhile. A dry run takes none, and writes nothing."""
    site, layout = locate_site(manifest, environ)
    times = ("clean.grace", "scheduler.longest")
    if unset := [variable for variable in manifest.resolve(environ)[1] if variable.key in times]:
        raise unset_error(unset, site)
    runner, result = Environment(environ).runner(), CleanResult()
    if not (layout.builds.parent.exists() or options.trees or options.caches):
        return result
    if options.trees:
        check_owner(manifest, layout.workspace / layout.site, environ)
    lock = SiteLock(layout.site_lock, runner)
    if options.dry_run:
        is_busy = lock.holder() is not None
        result.kept, result.removed = _plan(site, layout, environ, options, is_busy=is_busy)
        return result
    with contextlib.ExitStack() as locks:
        if not (is_locked := _try_lock(lock, layout, locks)):
            # No other run can take the lock on a full disk either. Delete until there is room.
            for item in _plan(site, layout, environ, options)[1]:
                _remove(item, layout, runner, result)
                if is_locked := _try_lock(lock, layout, locks):
                    break
        if not is_locked:
            if result.removed or result.failed:
                return result
            raise BuildkitError(
                f"There is no space left in {layout.releases}, and nothing old to delete.",
                fix="Add --trees, --caches or a lower --keep, or free other files there.",
            )
        result.kept, to_remove = _plan(site, layout, environ, options, locks=locks)
        result.failed.clear()  # They are tried again.
        for item in to_remove:
            lock.confirm()
            _remove(item, layout, runner, result)
        for build in (Build(item.paths[0]) for item in result.kept if item.reason == TO_WITHDRAW):
            Publisher(layout).withdraw(build)
            make_shared_folder(build.withdrawal_path.parent)
            Retirement(at=now()).save(build.withdrawal_path)
            share(build.withdrawal_path)
    return result


def _plan(
    site: Site,
    layout: Layout,
    environ: Mapping[str, str],
    options: CleanOptions,
    *,
    locks: contextlib.ExitStack | None = None,
    is_busy: bool = False,
) -> tuple[list[Item], list[Item]]:
    """What stays and what goes. The locks of sites that share the cache are added to `locks`."""
    runner = Environment(environ).runner()
    keep = site.clean.keep if options.keep is None else options.keep
    retention = Retention(layout, keep, grace_of(site), runner, options.mutable, is_busy)
    kept: list[Item] = []
    to_remove: list[Item] = []
    links_seen: dict[bool, Counter[int]] = {True: Counter(), False: Counter()}
    for decision in retention.decisions():
        item = Item.of("build", decision.build.prefix, decision.reason, links_seen[decision.stays])
        (kept if decision.stays else to_remove).append(item)
    logs = _old_logs(site, layout, [Build(item.paths[0]) for item in kept])
    for path, why in leftovers.package_sets(layout, [item.paths[0] for item in to_remove]).items():
        why = why or ("another run may be making them" if is_busy else None)
        item = Item.of("packages", path, why or "no build uses them", links_seen[bool(why)])
        (kept if why else to_remove).append(item)
    to_remove += logs
    to_remove += _stale(site, layout, environ)
    # Only on request, since even measuring these takes minutes on a parallel file system.
    if options.trees:
        to_remove += [Item.of("tree", p, "--trees was given") for p in leftovers.trees(layout)]
    if options.caches:
        why = _why_cache_stays(layout, runner, locks)
        found = [Item.of("cache", p, why or "--caches was given") for p in leftovers.caches(layout)]
        (kept if why else to_remove).extend(found)
    return kept, to_remove


def _try_lock(lock: SiteLock, layout: Layout, locks: contextlib.ExitStack) -> bool:
    """False if the site is free, but the disk or the quota has no room for the lock's file."""
    try:
        make_shared_folder(home := layout.builds.parent)
        if not os.access(home, os.W_OK):
            raise InputError(
                f"You cannot write to {home}.",
                fix="Ask its owner to run this. To see what it would delete, add --dry-run.",
            )
        locks.enter_context(lock)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        if holder := lock.holder():
            raise busy_error(holder) from None
        return False
    return True


def _old_logs(site: Site, layout: Layout, kept: Iterable[Build]) -> list[Item]:
    """A build that stays keeps the logs of its compile and of its last proof."""
    builds, spared = Builds(layout), set()
    for build in kept:
        record, proof = Record.load_if_intact(build.record_path), builds.last_proof(build)
        spared |= {record.run} if record else set()
        spared |= {proof.id} if proof else set()
    days = site.clean.log_days
    logs = tuple(leftovers.old_logs(layout, timedelta(days=min(days, 36500)), spared))
    name = f"{len(logs):,} logs and folders of job scripts"
    size = sum(map(leftovers.disk_usage, logs))
    return [Item("logs", name, logs, size, f"older than {days} days")] if logs else []


def _stale(site: Site, layout: Layout, environ: Mapping[str, str]) -> Iterator[Item]:
    longest = longest_job(site)
    ages = {
        layout.builds.with_name("launches"): longest if site.scheduler else _AGE_WITHOUT_TIME_LIMIT,
        user_cache(environ) / "launches": _AGE_WITHOUT_TIME_LIMIT,
    }
    for kind, path, why in leftovers.stale(layout, max(longest, _SHORTEST_SCRATCH_AGE), ages):
        yield Item.of(kind, path, why)
    for copy in leftovers.tool_copies(layout, _AGE_WITHOUT_TIME_LIMIT):
        item = Item.of("cache", copy, "a copy of buildkit that no job has used for a month")
        yield replace(item, paths=(copy, copy.with_suffix(".json")))


def _why_cache_stays(
    layout: Layout, runner: Runner, locks: contextlib.ExitStack | None
) -> str | None:
    """Locks the other sites that share the cache. Returns why it must stay, if it must."""
    names = {runs.parent.name for runs in layout.releases.glob("*/runs")}
    # A site's folder there is empty until it compiles, or if it compiles on a node's own disk.
    folders = (path for path in layout.workspace.glob("[!.]*") if path.is_dir())
    own = {"trees", OWNER_FILE}
    names |= {path.name for path in folders if {p.name for p in path.glob("*")} <= own}
    for name in sorted(names - {layout.site, layout.cache.name}):
        other = replace(layout, site=name)
        if not other.runs.is_dir():
            return f"site {name} uses it too, and may be building now"
        lock = SiteLock(other.site_lock, runner)
        try:
            if locks:
                _try_lock(lock, other, locks)
            elif holder := lock.holder():
                raise busy_error(holder)
        except SiteBusyError:
            return f"a run of site {name} is using it"
    return None


def _remove(item: Item, layout: Layout, runner: Runner, result: CleanResult) -> None:
    try:
        if item.kind == "packages" and (why := leftovers.package_sets(layout).get(item.paths[0])):
            result.kept.append(replace(item, reason=why))  # Its build could not go after all.
            return
        if item.kind != "build":
            for path in item.paths:
                leftovers.discard(path)
                if path.parent.parent == layout.logs and not any(path.parent.iterdir()):
                    path.parent.rmdir()
        elif holder := held_by(build := Build(item.paths[0]), runner):  # Pinning takes no lock.
            result.kept.append(replace(item, reason=holder))
            return
        else:
            Publisher(layout).withdraw(build)
            remove(build.pins)
            remove(build.retirement_path)
            remove(build.withdrawal_path)
            leftovers.discard(build.prefix)
            remove(build.damage_path)
    except OSError as error:
        result.failed.append(replace(item, reason=str(error)))
    else:
        result.removed.append(item)
