"""The manifest of a reproduction: the user's, with our paths and without shared folders."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from buildkit.errors import InputError
from buildkit.files import write_atomically
from buildkit.init.draft import literal
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.payload.secret_patterns import REMOVED
from buildkit.redaction import restored
from buildkit.site.manifest import Manifest, load_manifest
from buildkit.site.model import Site
from buildkit.source.build_downloads import own_patches
from buildkit.support.archive import printable
from buildkit.support.reproduce.paths import PathMap, is_readable
from buildkit.support.reproduce.ticket import Ticket
from buildkit.support.reproduce.workspace import Workspace

#: The keys that affect a build or its launch. Folders, shared caches, hooks and rules are dropped.
_KEPT_KEYS = (
    *("modules", "python", "source", "patches", "compilers", "mpi", "gpu", "nccl", "cudnn"),
    *("blas", "nvshmem", "build", "launch", "scheduler", "doctor", "extras"),
)
_ACCOUNT_OPTION = re.compile(r"(?<![^\s\0])(-A|--account)[=\s\0]*[^\s\0]+")
Data = dict[str, Any]


def flattened(data: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields each value with its dotted key, such as `mpi.home`. A list's items share one key."""
    if isinstance(data, dict):
        for name, value in data.items():
            yield from flattened(value, f"{key}.{name}" if key else name)
    elif isinstance(data, list | tuple):
        for item in data:
            yield from flattened(item, key)
    elif data is not None:
        yield key, str(data)


def _map_strings(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {name: _map_strings(value, change) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [_map_strings(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def _section(data: Data, name: str) -> Data:
    section = data[name] = found if isinstance(found := data.get(name), dict) else {}
    return section


def choose_site(
    ticket: Ticket,
    paths: PathMap,
    workspace: Workspace,
    environ: Mapping[str, str],
    overrides: Sequence[str],
) -> Site:
    """The site to build. This runs nothing, and writes only to a temporary folder."""
    data = _map_strings({k: v for k, v in ticket.manifest.items() if k in _KEPT_KEYS}, paths.inputs)
    for name in ("build", "launch"):
        section = _section(data, name)
        section["env"] = restored(dict(flattened(section.get("env"))), environ)
    _section(data, "launch").pop("cache", None)
    _section(data, "mpi")
    if isinstance(scheduler := data.get("scheduler"), dict):
        _drop_accounts(scheduler)
    if ticket.lock or ticket.is_by_hand:  # `auto` might choose another for our copy of the source.
        _section(data, "build")["backend"] = (ticket.lock and ticket.lock.backend) or "source"
    if ticket.lock:
        if not is_overridden(overrides, "modules"):
            _pin_tools(data, ticket.lock, paths, overrides)
        data["patches"] = [str(workspace.patches)] if own_patches(ticket.lock.patches) else []
    if "/" in (python := str(data.get("python"))) and not is_readable(python):
        del data["python"]  # It is usually in the user's home, which we cannot read.
    if lacks_mpi(ticket, paths) and data["mpi"].get("build") != "openmpi":
        other = None if is_overridden(overrides, "mpi") else Environment(environ).which("mpicc")
        data["mpi"] = {"cc": other} if other else {}
    if source := ticket.source:
        if source.whole:
            data["source"] = {"path": str(workspace.source)}
        elif source.url and source.commit:
            data["source"] = {"git": paths.inputs(source.url), "ref": source.commit}
    elif ticket.stock_version:  # Drop the fix that the inferred manifest suggests.
        data |= {"build": {}, "patches": []}
    if not (data.get("source") or data["build"].get("torch") or is_overridden(overrides, "source")):
        raise InputError(
            f"{ticket.file} does not say which source was built.",
            fix="Add --set source.git=URL --set source.ref=COMMIT, or ask the user for a bundle "
            "made with --source. `buildkit diagnose --bundle` works without the source.",
        )
    # In a lock file every variable was expanded already, so ${NAME} there is plain text.
    escaped = _map_strings(data, literal) if ticket.lock else data
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, workspace.manifest.name)
        draft.write_text(yaml.safe_dump(escaped))
        try:
            return load_manifest(str(draft), environ, overrides).resolve(environ)[0]
        except InputError as error:
            raise InputError(
                printable(error.message.replace(str(draft), f"{ticket.file.name}'s manifest")),
                fix="Override each of these keys with --set KEY=VALUE.",
            ) from error


def is_overridden(overrides: Sequence[str], *keys: str) -> bool:
    """Whether a `--set` names one of these keys, or a key below one."""
    return any(override.startswith(keys) for override in overrides)


def lacks_mpi(ticket: Ticket, paths: PathMap) -> bool:
    """Whether the library that the user's build was linked with is gone, there and here."""
    lost = ticket.bundle.contents.lost if ticket.bundle else []
    return any(not is_readable(paths.inputs(file)) for file in lost)


def _drop_accounts(scheduler: Data) -> None:
    for settings in (scheduler, *scheduler.values()):
        if isinstance(settings, dict):
            settings.pop("account", None)
            if isinstance(options := settings.get("options"), list):
                # An option and its value may be one entry or two.
                rest = _ACCOUNT_OPTION.sub("", "\0".join(map(str, options)))
                settings["options"] = [entry for entry in rest.split("\0") if entry.strip()]


def _pin_tools(data: Data, lock: LockFile, paths: PathMap, overrides: Sequence[str]) -> None:
    """Writes in the paths of the user's tools, because our PATH might find others."""

    def name(section: Data, key: str, path: str) -> None:
        if is_readable(ours := paths.inputs(path)):
            section[key] = ours

    tools, mpi = lock.toolchain, _section(data, "mpi")
    name(data, "python", tools.python.executable if lock.foreign_torch else tools.python.base)
    name(_section(data, "compilers"), "c", tools.c.path)
    name(_section(data, "compilers"), "cxx", tools.cxx.path)
    if not (mpi.get("home") or mpi.get("cc") or is_overridden(overrides, "mpi")):
        name(mpi, "cc", tools.mpi.c.path)
        if tools.mpi.built and mpi.get("cc"):  # The user's MPI is readable, so compile none.
            data["mpi"] = {"cc": mpi["cc"]}
    if tools.toolkit:
        name(_section(data, "gpu"), "home", tools.toolkit.home)


def explicit_settings(site: Site) -> Data:
    """The site's settings that differ from the defaults."""
    data = site.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    if site.gpu.archs:  # They would otherwise imply a vendor.
        data["gpu"]["vendor"] = site.gpu.vendor
    return data


def write_manifest(site: Site, ticket: Ticket, workspace: Workspace) -> Manifest:
    """Writes an ordinary manifest, so that staff can use it with every other task."""
    for number, patch in enumerate(own_patches(ticket.lock.patches) if ticket.lock else [], 1):
        name = re.sub(r"[^\w-]+", "-", Path(patch.name).stem, flags=re.ASCII)[:60]
        write_atomically(workspace.patches / f"{number:04}-{name}.patch", patch.text)
    data = explicit_settings(site)
    if ticket.lock:
        data = _map_strings(data, literal)
    data["workspace"] = str(workspace.layout.workspace)
    write_atomically(workspace.manifest, yaml.safe_dump(data, sort_keys=False), private=True)
    return load_manifest(str(workspace.manifest), {})


def missing_secrets(ticket: Ticket, site: Site) -> list[str]:
    """The keys whose values were redacted in the bundle, and have no replacement here."""
    ours = dict(flattened(site.model_dump(exclude_none=True)))
    theirs = flattened({key: ticket.manifest.get(key) for key in _KEPT_KEYS})
    return [key for key, value in theirs if REMOVED in value and REMOVED in ours.get(key, REMOVED)]
