"""Builds, records, bundles and sites in one form, so that any two can be compared."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from buildkit.files import digest_of, file_digest
from buildkit.lock.lockfile import LockFile
from buildkit.lock.secrets import redactor_of
from buildkit.payload.build_patterns import MPI_LIBRARY
from buildkit.payload.collector_parts.listing import short_list
from buildkit.payload.collector_parts.machine import user_folders
from buildkit.payload.redactor import Redactor
from buildkit.pipeline.autodetect import autodetected_host
from buildkit.pipeline.pins import resolved_manifest
from buildkit.site.layout import Layout, layout_of
from buildkit.site.manifest import load_manifest
from buildkit.site.search import SUFFIXES, default_site
from buildkit.store.builds import Builds, Record
from buildkit.store.site_lookup import locate_site
from buildkit.support.archive import is_plain_path
from buildkit.support.bundle import Bundle, open_bundle
from buildkit.support.current_lock import lock_as_now
from buildkit.support.inference import manifest_of, real_settings
from buildkit.support.job_script import launch_of
from buildkit.support.mpi_facts import family_of, launcher_in_use, mpi_modules
from buildkit.support.records import is_json, load_record_or_lock, lock_of
from buildkit.toolchain.build_variables import build_variables, is_true
from buildkit.toolchain.host_probe import HostProbe, Toolchain

NOT_FOUND = "not found"
#: The manifest keys that are compared directly. The effects of the others show in the lock file.
_COMPARED_KEYS = re.compile(r"launch\..*|scheduler\..*|source\.(git|ref|archive|debian)|extras\..*")


@dataclass
class View:
    """One side of a comparison."""

    title: str
    #: Single facts. Each is compared only if the other side has it too.
    facts: dict[str, str] = field(default_factory=dict)
    #: Whole lists, such as `package`: an entry that the other side's list lacks is a difference.
    lists: dict[str, dict[str, str]] = field(default_factory=dict)
    #: Facts about the build. They are compared only if a side has no lock file.
    built: dict[str, str] = field(default_factory=dict)
    lock: LockFile | None = None
    #: For a site: makes its lock file. An unfetched site takes its pins from the argument.
    lock_for: Callable[[LockFile], LockFile] | None = None
    #: The owner's folders, such as HOME. Differences in these alone are noise.
    folders: dict[str, str] = field(default_factory=dict)
    user: str = ""


def open_view(name: str, environ: Mapping[str, str], site: str = "") -> View:
    """`name` is a bundle, record, manifest, build folder, build id, SITE:BUILD or site."""
    path = Path(name).expanduser()
    if os.path.isfile(path / "record.json"):  # noqa: PTH113 (never raises)
        return _of_build(path / "record.json", environ, None)
    if path.suffix not in SUFFIXES and (re.search(r"/|\.(t?gz|json)$", name) or path.is_file()):
        return _of_file(path, environ)
    owner, _, build_id = name.rpartition(":")
    if not owner and not re.fullmatch(r"current|.*-[0-9a-f]{8}(-\d+)?", name):
        return _of_site(autodetected_host(load_manifest(name, environ), environ))
    _, layout = locate_site(load_manifest(owner or site or default_site(environ), environ), environ)
    build = Builds(layout).chosen("" if build_id == "current" else build_id)
    return _of_build(build.record_path, environ, layout)


def _of_file(path: Path, environ: Mapping[str, str]) -> View:
    if not is_json(path):
        with open_bundle(path) as bundle:
            return view_of(bundle)
    return _as_ours(view_of(load_record_or_lock(path)), environ, None)


def _of_build(record: Path, environ: Mapping[str, str], layout: Layout | None) -> View:
    """The build is on this machine, so a libmpi that does not exist here has been removed."""
    view = view_of(Record.load(record))
    view.facts.setdefault("libmpi", NOT_FOUND)
    return _as_ours(view, environ, layout)


def _as_ours(view: View, environ: Mapping[str, str], layout: Layout | None) -> View:
    own = {"workspace": str(layout.workspace), "releases": str(layout.releases)} if layout else {}
    view.folders, view.user = user_folders(environ) | own, environ.get("USER", "")
    return view


def view_of(source: Bundle | Record | LockFile) -> View:
    if isinstance(source, Bundle):
        return _of_bundle(source)
    # A record of the first release may hold secrets.
    lock = LockFile.model_validate(Redactor().data(lock_of(source).model_dump(mode="json")))
    what = f"build {source.id}" if isinstance(source, Record) else "a lock file"
    view = View(f"{what} of {lock.site_name}", lock=lock)
    _describe_toolchain(view, lock.toolchain, lock.variables, lock.manifest)
    view.built |= {"torch": lock.stock_version or lock.release}
    view.built |= {"commit": lock.source.commit[:12]} if lock.source.commit else {}
    packages = {canonicalize_name(p.name): p.version for p in lock.run_packages.packages}
    view.lists["package"] = {name: packages[name] for name in packages if name != "torch"}
    if not lock.source.dirty:
        view.facts["local edits"] = "none"
    return view


def _of_site(host_probe: HostProbe) -> View:
    environ = host_probe.environment.environ
    layout = layout_of(host_probe.manifest.name, host_probe.site, environ)
    view = _as_ours(View(f"the site {layout.site} as it is now"), environ, layout)
    redactor = redactor_of(host_probe.site, host_probe.environment)
    manifest = redactor.data(resolved_manifest(host_probe))
    if host_probe.problems:
        message = " ".join(error.message for error in host_probe.problems.values())
        view.facts["site"] = redactor.text(message)
        view.lists["manifest"] = dict(_flattened(manifest))
        return view
    toolchain = host_probe.toolchain()
    variables = build_variables(
        host_probe.site, toolchain, dict(host_probe.environment.from_modules)
    )
    _describe_toolchain(view, toolchain, redactor.variables(variables), manifest)
    if not host_probe.site.source.path:
        view.facts["local edits"] = "none"
    locks = map(LockFile.load_if_intact, layout.lock_files())
    fetched = next(
        (lock for lock in locks if lock and lock.manifest["source"] == manifest["source"]), None
    )
    view.lock_for = lambda other: lock_as_now(host_probe, fetched or other)
    if fetched and fetched.source.commit:
        view.built["commit"] = fetched.source.commit[:12]
    return view


def _describe_toolchain(
    view: View, toolchain: Toolchain, variables: Mapping[str, str], manifest: dict[str, Any]
) -> None:
    view.facts |= {"site": "usable", "MPI backend": "present", "import torch": "works"}
    view.facts |= _modules(variables.get("LOADEDMODULES", "").split(":"))
    archs = manifest.get("gpu", {}).get("archs", [])
    view.facts["GPU architectures"] = _architectures(archs)
    view.facts["CPU architecture"] = toolchain.platform.partition(" ")[0]
    if os.path.exists(toolchain.mpi.library):  # noqa: PTH110 (it may be in a closed home)
        view.facts["libmpi"] = str(Path(toolchain.mpi.library).resolve())
    if family := family_of(toolchain.mpi.flavor):
        view.facts["launcher"] = f"{family}'s"
    view.built["Python"] = toolchain.python.version
    view.built["C++ compiler"] = _compiler_name(toolchain.cxx.path)
    view.built |= _flags(variables)
    view.lists["manifest"] = dict(_flattened(manifest))


def _modules(names: list[str]) -> dict[str, str]:
    mpi = mpi_modules(names, apart_from=None)
    return {"MPI modules": ":".join(mpi), "modules": ":".join(n for n in names if n not in mpi)}


def _compiler_name(path: str) -> str:
    """c++ and g++ are one compiler."""
    return re.sub(r"/c\+\+$", "/g++", path)


def _flags(settings: Mapping[str, str]) -> dict[str, str]:
    switches = {n: v for n, v in settings.items() if n.startswith(("USE_", "BUILD_"))}
    flags = {name: "on" if is_true(value) else "off" for name, value in switches.items()}
    flags |= {name: settings.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "LDFLAGS")}
    return {f"variable {name}": value for name, value in flags.items()}


def _architectures(names: list[str]) -> str:
    dotted = (re.sub(r"^(?:sm_)?(\d+)\.?(\d[af]?)(\+PTX)?$", r"\1.\2", name) for name in names)
    return ":".join(sorted({name for name in dotted if not name.startswith("compute_")}))


def _flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif _COMPARED_KEYS.fullmatch(prefix + name) and value not in (None, []):
            yield prefix + name, value if isinstance(value, str) else json.dumps(value)


def _of_bundle(bundle: Bundle) -> View:
    contents, attempt = bundle.contents, bundle.contents.attempt
    view = view_of(bundle.lock) if bundle.lock else View("")
    step = bundle.failed_step
    state = f"failed at {step.name}" if step else attempt.state if attempt else "installed"
    site = f" of {attempt.site}" if attempt else ""
    view.title = f"{contents.user}'s bundle{site} ({state}), from {contents.machine.host}"
    view.folders, view.user = dict(contents.paths), contents.user
    view.folders.pop("cwd", None)
    for name in ("libmpi", "launcher", "import torch"):  # Only the user's machine can tell these.
        view.facts.pop(name, None)
    if attempt:
        is_blocked = attempt.problems and not bundle.record
        view.facts["site"] = " ".join(attempt.problems) if is_blocked else "usable"
        if not bundle.lock and (manifest := manifest_of(bundle)):
            view.lists["manifest"] = dict(_flattened(manifest))
    if not bundle.lock and not attempt:
        settings = real_settings(bundle)
        view.built |= _flags(settings) if settings else {}
        view.built |= {"C++ compiler": _compiler_name(settings["CXX"])} if "CXX" in settings else {}
    _describe_run_time(view, bundle)
    _describe_source(view, bundle)
    _describe_machine(view, bundle)
    return view


def _describe_run_time(view: View, bundle: Bundle) -> None:
    contents, torch, launch = bundle.contents, bundle.contents.torch, launch_of(bundle)
    loads = [name for name in (launch.modules if launch else []) if " " not in name]
    new = [n for n in loads if not any(f"{m}/".startswith(f"{n}/") for m in contents.modules)]
    if torch or not bundle.lock:
        view.facts |= _modules([*contents.modules, *new])
    if (launch or not contents.attempt) and (launcher := launcher_in_use(bundle, launch)):
        view.facts["launcher"] = f"{launcher[1]}'s"
    if contents.lost or contents.linked_mpi:
        view.facts["libmpi"] = NOT_FOUND if contents.lost else contents.linked_mpi or ""
    if not torch:
        return
    if torch.libmpi:
        view.facts["libmpi"] = torch.libmpi.file
        view.facts["libmpi's content"] = torch.libmpi.sha256[:12]
    elif any(MPI_LIBRARY.match(name) for name in torch.libraries):
        view.facts["libmpi"] = NOT_FOUND
    if torch.mpi is not None:
        view.facts |= {"MPI backend": "present" if torch.mpi else "absent", "import torch": "works"}
        view.facts |= {} if bundle.lock else {"GPU architectures": _architectures(torch.archs)}
    elif torch.error:
        view.facts["import torch"] = torch.error
    known = {"Python": torch.python_version, "torch": (torch.version or "").partition("+")[0]}
    known["commit"] = (torch.commit or "")[:12]
    view.built = {name: value for name, value in known.items() if value} | view.built
    view.lists["package"] = {
        name: version
        for name, version in torch.packages.items()
        if name not in ("torch", "torch-mpi-backend")
    }
    others = {n: f for n, f in torch.libraries.items() if not MPI_LIBRARY.match(n)}
    view.lists["library"] = {name: file or NOT_FOUND for name, file in others.items()}


def _describe_source(view: View, bundle: Bundle) -> None:
    if not (source := bundle.contents.source) or not (source.commit or source.changed):
        return
    if source.commit and not bundle.lock:
        view.built["commit"] = source.commit[:12]
    files = [
        bundle.folder / "source/files" / name for name in source.changed if is_plain_path(name)
    ]
    content = digest_of([file_digest(file) for file in files if file.is_file()])[:8]
    names = [*source.changed, *source.deleted]
    view.facts["local edits"] = f"{short_list(names)} (content {content})" if names else "none"


def _describe_machine(view: View, bundle: Bundle) -> None:
    contents, machine = bundle.contents, bundle.contents.machine
    view.facts |= {
        "CPU architecture": machine.architecture,
        "GPUs": ":".join(sorted(set(machine.gpus))),
        "container": machine.container or "",
        "system": f"{machine.system}, {machine.libc}",
        "kernel": machine.kernel,
        "CPU": machine.cpu,
        "host": machine.host,
        "user": contents.user,
        "job": contents.job or "",
    }
    view.lists["limit"] = machine.limits
    view.lists["tool"] = {name: f"{t.version} at {t.file}" for name, t in contents.tools.items()}
    view.lists["run-time variable"] = contents.variables
