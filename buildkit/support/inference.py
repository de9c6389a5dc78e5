"""A bundle's manifest: the one that buildkit resolved, or one inferred from the bundle."""

from __future__ import annotations

import contextlib
import copy
import json
import re
from pathlib import PurePath
from typing import Any

from buildkit.checks.variable_names import is_build_switch, is_run_time_variable
from buildkit.errors import InputError
from buildkit.gpu import VENDORS
from buildkit.init.draft import UPSTREAM, Draft, Entry, literal
from buildkit.init.from_script import draft_from_script
from buildkit.init.from_site import Choices
from buildkit.redaction import restored
from buildkit.site.model import MANAGED_VARIABLES, Site
from buildkit.site.variables import expand
from buildkit.support.bundle import Bundle
from buildkit.support.contents import TorchFacts
from buildkit.support.job_script import launch_of
from buildkit.toolchain.build_variables import is_true

#: Cache entries, and the variables that set them.
_FROM_CACHE = {
    "CMAKE_C_COMPILER": "CC",
    "CMAKE_CXX_COMPILER": "CXX",
    "CMAKE_C_FLAGS": "CFLAGS",
    "CMAKE_CXX_FLAGS": "CXXFLAGS",
    "CMAKE_SHARED_LINKER_FLAGS": "LDFLAGS",
    "CMAKE_BUILD_TYPE": "CMAKE_BUILD_TYPE",
    "CUDA_TOOLKIT_ROOT_DIR": "CUDA_HOME",
    "MPI_C_COMPILER": "MPI_C_COMPILER",
    "MPI_CXX_COMPILER": "MPI_CXX_COMPILER",
    "BLAS": "BLAS",
}
_CACHE = "from CMake's cache"


def manifest_of(bundle: Bundle) -> dict[str, Any]:
    """Plain data, as in a lock file. Empty if the user's own manifest did not load."""
    if bundle.lock:
        return bundle.lock.manifest
    if not bundle.contents.attempt:
        site = infer_manifest(bundle).site()
    else:
        try:
            site = Site.model_validate_json(bundle.text("manifest.json") or "")
        except ValueError:
            return {}
    return dict(json.loads(site.model_dump_json(by_alias=True, exclude_none=True)))


def is_stock(bundle: Bundle) -> bool:
    """Whether its torch came ready-made from an index, so that there was no build."""
    contents, torch = bundle.contents, bundle.contents.torch
    if bundle.lock or contents.attempt or not torch or not torch.file or torch.mpi:
        return False
    is_from_index = torch.installer and not (torch.origin or "").startswith("file:")
    return bool(is_from_index and not torch.libmpi)


def real_settings(bundle: Bundle) -> dict[str, str]:
    """The variables that give what a build by hand really got, whatever its script asked for."""
    cache, torch = bundle.cmake_cache, bundle.contents.torch
    settings = {name: value for name, value in cache.items() if is_build_switch(name)}
    settings |= {name: cache.get(entry, "").strip() for entry, name in _FROM_CACHE.items()}
    # CMake's cache can show a switch as on that CMake later turned off. torch's own list wins.
    if "NOTFOUND" in cache.get("MPI_CXX_HEADER_DIR", ""):
        settings["USE_MPI"] = "OFF"
    if torch and not (cache and is_stock(bundle)):
        settings |= {name: value for name, value in torch.settings.items() if is_build_switch(name)}
        settings["CXX"] = settings["CXX"] or torch.settings.get("CXX_COMPILER", "")
        if torch.mpi is not None:
            settings["USE_MPI"] = "ON" if torch.mpi else "OFF"
    return {name: value for name, value in settings.items() if value and "NOTFOUND" not in value}


def infer_manifest(bundle: Bundle) -> Draft:
    """Starts from the user's script, and corrects it by what the build and the machine show."""
    draft = _from_script(bundle)
    draft.heading = "Inferred from a bundle. Each comment names the evidence."
    evidence = _Evidence(bundle, draft)
    evidence.machine()
    evidence.source()
    if not is_stock(bundle):
        evidence.settings()
    evidence.gpu()
    evidence.launch()
    return draft


def _from_script(bundle: Bundle) -> Draft:
    draft = Draft("")
    for script in bundle.files("scripts"):
        with contextlib.suppress(InputError, OSError):
            found = draft_from_script(script, Choices())
            found.values = {key: value for key, value in found.values.items() if value is not None}
            draft = max(draft, found, key=lambda one: len(one.values))
    if not draft.values:
        draft.put("source.git", UPSTREAM["git"])
        draft.put("mpi", {}, "the bundle names no MPI, so the one on PATH is used")
    for key, value in draft.values.items():
        if isinstance(value, str) and "${" in value:
            filled, unset = expand(value, bundle.contents.variables)
            draft.values[key] = value if unset else literal(filled)
    return draft


class _Evidence:
    def __init__(self, bundle: Bundle, draft: Draft) -> None:
        self._bundle, self._draft = bundle, draft
        self._contents = bundle.contents
        self._torch = bundle.contents.torch or TorchFacts(python="")
        self._settings = real_settings(bundle)

    def _offer(self, values: dict[str, Entry], comment: str, replacing: str | None = None) -> None:
        """Sets `values` if the manifest stays valid, after removing keys that start `replacing`."""
        trial = copy.deepcopy(self._draft)
        for key in [key for key in trial.values if replacing and key.startswith(replacing)]:
            del trial.values[key]
        for key, value in values.items():
            if value:
                spelt = [*map(literal, value)] if isinstance(value, list) else literal(str(value))
                trial.put(key, spelt, comment)
                comment = ""
        with contextlib.suppress(InputError):
            trial.site()
            self._draft.values, self._draft.comments = trial.values, trial.comments

    def machine(self) -> None:
        if "modules" not in self._draft.values:
            self._offer({"modules": self._contents.modules}, "loaded when the bundle was made")
        version = self._torch.python_version.rpartition(".")[0]
        self._offer({"python": version and f"python{version}"}, f"as {self._torch.python}")
        library = self._contents.linked_mpi or (self._torch.libmpi and self._torch.libmpi.file)
        home = re.match(r"(/(?!usr/lib).+?)/lib(64)?/lib[^/]+$", library or "")
        if wrapper := self._settings.get("MPI_C_COMPILER"):
            self._offer({"mpi.cc": wrapper}, _CACHE, replacing="mpi")
        elif home:
            self._offer({"mpi.home": home[1]}, f"where {library} is", replacing="mpi")

    def source(self) -> None:
        source, torch = self._contents.source, self._torch
        if is_stock(self._bundle):
            release = (torch.version or "").partition("+")[0]
            stock: dict[str, Entry] = {"source.git": UPSTREAM["git"], "source.ref": f"v{release}"}
            self._offer(stock, f"{torch.installer} installed this release", replacing="source.")
            backend: dict[str, Entry] = {"build.strategy": "backend", "build.torch": release}
            self._offer(backend, "adds the MPI backend that it lacks")
        elif source and source.url and source.commit:
            edits = ", with the edits in source/" if source.changed or source.deleted else ""
            pinned: dict[str, Entry] = {"source.git": source.url, "source.ref": source.commit}
            self._offer(pinned, f"the checkout in {source.path}{edits}", replacing="source.")
        elif source:
            self._offer({"source.path": source.path}, "no remote has it", replacing="source.")
        elif torch.commit and re.fullmatch(r"[0-9a-f]{40}", torch.commit):
            self._offer({"source.ref": torch.commit}, "from torch; the repository may be another")

    def settings(self) -> None:
        settings = restored(self._settings, {})
        self._offer(
            {"compilers.c": settings.get("CC"), "compilers.cxx": settings.get("CXX")}, _CACHE
        )
        own: dict[str, Entry] = {
            f"build.env.{name}": value
            for name, value in sorted(settings.items())
            if name not in MANAGED_VARIABLES
        }
        if self._bundle.cmake_cache:  # What it lacks never reached the build.
            for key in list(self._draft.values):
                if key.startswith(("build.env.USE_", "build.env.BUILD_")):
                    del self._draft.values[key]
        self._offer(own, "as the build really got them")
        if not is_true(settings.get("USE_MPI", "ON")):
            self._draft.heading += (
                " The user's build has no MPI, but a manifest always builds with it."
            )

    def gpu(self) -> None:
        torch, settings = self._torch, self._settings
        is_on = {"rocm": torch.hip or is_true(settings.get("USE_ROCM"))}
        is_on["cuda"] = torch.cuda or (torch.mpi is None and is_true(settings.get("USE_CUDA")))
        vendor = next((name for name in is_on if is_on[name]), None)
        if not vendor:
            if torch.version or self._bundle.cmake_cache:
                self._offer({"gpu.vendor": "none"}, "as it was built", replacing="gpu.")
            return
        name = VENDORS[vendor].archs_variable
        listed = settings.get(name) or self._contents.variables.get(name, "")
        archs = [arch for arch in torch.archs if not arch.startswith("compute_")]
        archs = archs or re.findall(r"[^;, ]+", listed)
        found: dict[str, Entry] = {"gpu.vendor": vendor, "gpu.archs": archs}
        self._offer(found, "as it was built")
        self._offer({"gpu.home": settings.get("CUDA_HOME") if vendor == "cuda" else None}, _CACHE)

    def launch(self) -> None:
        launch = launch_of(self._bundle)
        if launch and launch.launcher:
            name = PurePath(launch.launcher).name
            self._offer({"launch.launcher": name, "launch.args": launch.args}, "from the script")
        tuning: dict[str, Entry] = {
            f"launch.env.{name}": value
            for name, value in restored(self._contents.variables, {}).items()
            if is_run_time_variable(name) and f"launch.env.{name}" not in self._draft.values
        }
        self._offer(tuning, "set when the bundle was made")
