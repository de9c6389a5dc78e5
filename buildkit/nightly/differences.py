"""How a night differs from the last good one: its inputs, its commits and its machine."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from buildkit.errors import BuildkitError
from buildkit.lock.changes import Change, changed_inputs
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.nightly.commits import commits_between
from buildkit.nightly.nights import Night
from buildkit.pipeline.autodetect import autodetected_host
from buildkit.site.layout import Layout
from buildkit.site.manifest import Manifest
from buildkit.source.access import Access
from buildkit.store.builds import Build, Builds, Record
from buildkit.toolchain.host_probe import Toolchain

_DRIVERS = {
    "NVIDIA driver": "/sys/module/nvidia/version",
    "AMD driver": "/sys/module/amdgpu/version",
}


def last_good_build(layout: Layout, last_good: Night | None) -> Build | None:
    """`current`, unless the nights' builds do not become current, as with --set."""
    current = Builds(layout).current()
    if last_good and last_good.build and last_good.current == (current and current.id):
        return Build(layout.builds / last_good.build)
    return current


def find_differences(
    night: Night,
    before: Build | None,
    last_good: Night | None,
    manifest: Manifest,
    environ: Mapping[str, str],
    layout: Layout,
) -> dict[str, Any]:
    """Returns the fields to set in `night`. `before` is the last good build."""
    runs = reversed(night.runs)  # The compute node's lock file is later and more complete.
    locks = (LockFile.load_if_intact(layout.runs / run / "lock.json") for run in runs)
    new = next(filter(None, locks), None)
    record = before and Record.load_if_intact(before.record_path)
    old = record.lock if record else None
    if night.outcome == "unchanged":  # After a rollback, tonight's lock is not what was proved.
        new = old
    system = _system_facts()
    facts: dict[str, Any] = {"system": system, "commit": new and new.source.commit}
    changes = []
    if old and new:
        changes = _toolchain_changes(old, new.toolchain)
    elif old:
        changes = _probed_changes(old, manifest, environ)
    if last_good and last_good.system:
        then = last_good.system
        differing = (name for name in then | system if then.get(name) != system.get(name))
        changes += [str(Change(name, then.get(name), system.get(name))) for name in differing]
    if new and night.outcome != "unchanged":
        facts["reasons"] = _reasons(before, old, new)
    first, last = old.source.commit if old else None, facts["commit"]
    if first and last and first != last:
        source = manifest.resolve(environ)[0].source  # The lock file omits the credentials.
        access = Access(layout.cache, Environment(environ).runner())
        with contextlib.suppress(BuildkitError):  # The reasons still name both commits.
            facts["commits"], facts["commit_count"] = commits_between(first, last, source, access)
    return facts | {"machine_changes": changes}


def _reasons(before: Build | None, old: LockFile | None, new: LockFile) -> list[str]:
    if not before:
        return ["no earlier build"]
    if old and (changes := changed_inputs(old, new)):
        return [str(change) for change in changes]
    damage = before.damage()
    return [f"build {before.id} is damaged: {damage}"] if damage else []


def _system_facts() -> dict[str, str]:
    facts = {"kernel": platform.release()}
    with contextlib.suppress(OSError):
        facts["system"] = platform.freedesktop_os_release()["PRETTY_NAME"]
    for name, file in _DRIVERS.items():
        with contextlib.suppress(OSError):
            facts[name] = Path(file).read_text().strip()
    return facts


def _toolchain_changes(old: LockFile, toolchain: Toolchain) -> list[str]:
    return list(map(str, changed_inputs(old, old.model_copy(update={"toolchain": toolchain}))))


def _probed_changes(old: LockFile, manifest: Manifest, environ: Mapping[str, str]) -> list[str]:
    """Probes the toolchain again, for a night that ended before it wrote a lock file."""
    host_probe = autodetected_host(manifest, environ)
    parts = {name: getattr(host_probe, name) for name in ("python", "c", "cxx", "mpi", "toolkit")}
    found = {name: part for name, part in parts.items() if part}
    libraries = {**old.toolchain.libraries, **host_probe.libraries}
    toolchain = old.toolchain.model_copy(update=found | {"libraries": libraries})
    changes = _toolchain_changes(old, toolchain)
    missing = ("a module" if part == "modules" else part for part in host_probe.problems)
    return [*(f"{part}: no longer found" for part in missing), *changes]
