"""How a night differs from the last good one: its inputs, its commits and its machine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from buildkit.errors import BuildkitError
from buildkit.lock.changes import changed_inputs
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.nightly import baseline as comparing
from buildkit.nightly.commits import commits_between
from buildkit.nightly.nights import Commit, Night
from buildkit.site.layout import Layout
from buildkit.site.manifest import Manifest
from buildkit.source.access import Access
from buildkit.store.builds import Build, Record


def explanation(
    night: Night,
    before: Build | None,
    last_good: Night | None,
    manifest: Manifest,
    environ: Mapping[str, str],
    layout: Layout,
) -> dict[str, Any]:
    """Fields of `night`. `before` is the last good build."""
    runs = reversed(night.runs)  # A compile's job knows better than the login node.
    locks = (LockFile.load_if_intact(layout.runs / run / "lock.json") for run in runs)
    new = next(filter(None, locks), None)
    record = before and Record.load_if_intact(before.record_path)
    old = record.lock if record else None
    if night.outcome == "unchanged":  # After a rollback, tonight's lock is not what was proved.
        new = old
    system = comparing.system_facts()
    facts: dict[str, Any] = {"system": system, "commit": new and new.source.commit}
    changes = []
    if old and new:
        changes = comparing.toolchain_changes(old, new.toolchain)
    elif old:
        changes = comparing.surveyed_changes(old, manifest, environ)
    if last_good and last_good.system:
        changes += comparing.system_changes(last_good.system, system)
    if new and night.outcome != "unchanged":
        facts["reasons"] = _reasons(before, old, new)
    if old and new and (found := _commits(old, new, manifest, environ, layout)):
        facts["commits"], facts["commit_count"] = found
    return facts | {"machine_changes": changes}


def _reasons(before: Build | None, old: LockFile | None, new: LockFile) -> list[str]:
    if not before:
        return ["no earlier build"]
    if old and (changes := changed_inputs(old, new)):
        return [str(change) for change in changes]
    damage = before.damage()
    return [f"build {before.id} is damaged: {damage}"] if damage else []


def _commits(
    old: LockFile, new: LockFile, manifest: Manifest, environ: Mapping[str, str], layout: Layout
) -> tuple[list[Commit], int] | None:
    first, last = old.source.commit, new.source.commit
    if not first or not last or first == last:
        return None
    source = manifest.resolve(environ)[0].source  # The lock file's has no credentials.
    access = Access(layout.cache, Environment(environ).runner())
    try:
        return commits_between(first, last, source, access)
    except BuildkitError:
        return None  # The reasons still name both commits.
