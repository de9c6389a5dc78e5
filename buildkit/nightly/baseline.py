"""What a night is compared with, and what changed on the machine since."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Mapping
from pathlib import Path

from buildkit.lock.changes import Change, changed_inputs
from buildkit.lock.lockfile import LockFile
from buildkit.nightly.nights import Night
from buildkit.pipeline.autodetect import autodetected_host
from buildkit.site.layout import Layout
from buildkit.site.manifest import Manifest
from buildkit.store.builds import Build, Builds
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


def system_facts() -> dict[str, str]:
    facts = {"kernel": platform.release()}
    with contextlib.suppress(OSError):
        facts["system"] = platform.freedesktop_os_release()["PRETTY_NAME"]
    for name, file in _DRIVERS.items():
        with contextlib.suppress(OSError):
            facts[name] = Path(file).read_text().strip()
    return facts


def system_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    differing = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return [str(Change(name, old.get(name), new.get(name))) for name in differing]


def toolchain_changes(old: LockFile, toolchain: Toolchain) -> list[str]:
    return list(map(str, changed_inputs(old, old.model_copy(update={"toolchain": toolchain}))))


def surveyed_changes(old: LockFile, manifest: Manifest, environ: Mapping[str, str]) -> list[str]:
    """The same, for a night that wrote no lock file."""
    host_probe = autodetected_host(manifest, environ)
    parts = {name: getattr(host_probe, name) for name in ("python", "c", "cxx", "mpi", "toolkit")}
    found = {name: part for name, part in parts.items() if part}
    libraries = {**old.toolchain.libraries, **host_probe.libraries}
    changes = toolchain_changes(
        old, old.toolchain.model_copy(update=found | {"libraries": libraries})
    )
    return [*(f"{part}: no longer found" for part in host_probe.problems), *changes]
