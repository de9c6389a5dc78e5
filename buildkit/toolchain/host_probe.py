"""Resolves a manifest against this machine once, and collects everything that is missing."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import SerializerFunctionWrapHandler, model_serializer

from buildkit.errors import BuildkitError, PreflightError
from buildkit.files import digest_of, file_digest
from buildkit.formats import Frozen
from buildkit.gpu.toolkit import Toolkit, find_toolkit
from buildkit.machine.environment import Environment
from buildkit.machine.modules import load_modules
from buildkit.machine.tools import Compiler, Python, find_compiler, find_python
from buildkit.mpi.detection import Mpi, find_mpi
from buildkit.site import model
from buildkit.site.manifest import Manifest, Unset
from buildkit.toolchain.contents import Content, compiler_content, mpi_content, toolkit_content

T = TypeVar("T")

_LIBRARY_FILES = {
    "nccl": ("nccl.h", "libnccl.so"),
    "rccl": ("rccl/rccl.h", "librccl.so"),
    "cudnn": ("cudnn.h", "libcudnn.so"),
    "nvshmem": ("nvshmem.h", "libnvshmem_host.so*"),
    "openblas": ("**/cblas.h", "libopenblas*"),
    "mkl": ("**/mkl.h", "**/libmkl_core*"),
    "blis": ("**/blis.h", "libblis*"),
    "nvpl": ("nvpl_blas.h", "libnvpl_blas*"),
    "flexiblas": ("**/flexiblas_api.h", "libflexiblas*"),
}


class Library(Frozen):
    include_dir: str
    lib_dir: str
    digest: str


class Toolchain(Frozen):
    """Everything on the machine that shapes a build."""

    platform: str
    python: Python
    c: Compiler
    cxx: Compiler
    mpi: Mpi
    toolkit: Toolkit | None
    libraries: dict[str, Library]
    #: For `c`, `cxx`, `mpi` and `toolkit`: a digest of the further files that it works with.
    contents: dict[str, str] = {}

    @model_serializer(mode="wrap")
    def _as_stored(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A lock file from before `contents` must give the keys that it gave then."""
        return {name: v for name, v in serialize(self).items() if v or name != "contents"}


@dataclass
class HostProbe:
    """What was found. A part is None when it is in `problems`, or depends on one that is."""

    manifest: Manifest
    site: model.Site
    environment: Environment
    #: By part: modules, variables, python, cc, cxx, mpi, gpu, toolkit, and each library's key.
    problems: dict[str, BuildkitError] = field(default_factory=dict)
    python: Python | None = None
    c: Compiler | None = None
    cxx: Compiler | None = None
    mpi: Mpi | None = None
    toolkit: Toolkit | None = None
    libraries: dict[str, Library] = field(default_factory=dict)
    #: What has been read for `Toolchain.contents`, by the description of its part.
    read: dict[str, Content] = field(default_factory=dict)

    def attempt(self, part: str, find: Callable[[], T]) -> T | None:
        self.problems.pop(part, None)
        try:
            return find()
        except BuildkitError as error:
            self.problems[part] = error
            return None

    def toolchain(self) -> Toolchain:
        """Raises one error that holds every problem."""
        if self.problems or not (self.python and self.c and self.cxx and self.mpi):
            lines = (f"{error.message}\n  fix: {error.fix}" for error in self.problems.values())
            raise PreflightError("\n".join(lines))
        return Toolchain(
            platform=f"{platform.machine()} {'-'.join(platform.libc_ver())}",
            python=self.python,
            c=self.c,
            cxx=self.cxx,
            mpi=self.mpi,
            toolkit=self.toolkit,
            libraries=self.libraries,
            contents={part: content.digest for part, content in self.contents().items()},
        )

    def contents(self) -> dict[str, Content]:
        def once(part: str, found: T | None, read: Callable[[T], Content]) -> dict[str, Content]:
            if found and (description := f"{part} {found}") not in self.read:
                self.read[description] = read(found)
            return {part: self.read[description]} if found else {}

        return {
            **once("c", self.c, lambda c: compiler_content(c, "c", self.environment)),
            **once("cxx", self.cxx, lambda cxx: compiler_content(cxx, "cxx", self.environment)),
            **once("mpi", self.mpi, mpi_content),
            **once("toolkit", self.toolkit, toolkit_content),
        }


def probe_host(manifest: Manifest, environ: Mapping[str, str]) -> HostProbe:
    site, unset = manifest.resolve(environ)
    host_probe = HostProbe(manifest, site, Environment(environ))
    modules_are_known = not any(variable.key == "modules" for variable in unset)
    if modules_are_known:
        loaded = host_probe.attempt("modules", lambda: load_modules(site.modules, environ))
        host_probe.environment = loaded or host_probe.environment
        host_probe.site, unset = manifest.resolve(host_probe.environment.variables)
    needed = [variable for variable in unset if _is_needed(variable, environ)]
    if needed:
        host_probe.problems["variables"] = unset_error(needed, host_probe.site)
    if modules_are_known and "modules" not in host_probe.problems:
        _find_parts(host_probe, blocked={variable.key.partition(".")[0] for variable in needed})
    return host_probe


def _is_needed(variable: Unset, environ: Mapping[str, str]) -> bool:
    section = variable.key.partition(".")[0]
    overridden = section in ("workspace", "releases") and environ.get("BUILDKIT_HOME")
    is_for_a_job = section == "scheduler" or variable.key == "cache.trees"
    return not is_for_a_job and not overridden


def unset_error(unset: list[Unset], site: model.Site) -> PreflightError:
    names = ", ".join(dict.fromkeys(variable.name for variable in unset))
    fix = f"Export {names}, load the module that sets it, or give the key a value with --set."
    if site.mpi.obtain and any(variable.key.startswith("mpi.") for variable in unset):
        fix += " " + site.mpi.obtain.strip()
    return PreflightError("\n".join(map(str, unset)), fix=fix)


def _find_parts(host_probe: HostProbe, blocked: set[str]) -> None:
    site, environment = host_probe.site, host_probe.environment
    vendor = site.gpu.vendor

    def find(section: str, part: str, finder: Callable[[], T]) -> T | None:
        return None if section in blocked else host_probe.attempt(part, finder)

    def compiler(name: str, key: str) -> Callable[[], Compiler]:
        return lambda: find_compiler(name, key, environment)

    def library(name: str) -> Callable[[], Library]:
        return lambda: _find_library(name, site)

    host_probe.python = find("python", "python", lambda: find_python(site.python, environment))
    host_probe.c = find("compilers", "cc", compiler(site.compilers.c, "compilers.c"))
    host_probe.cxx = find("compilers", "cxx", compiler(site.compilers.cxx, "compilers.cxx"))
    host_probe.mpi = find("mpi", "mpi", lambda: find_mpi(site.mpi, vendor, environment))
    if vendor == "cuda" or vendor == "rocm":
        host_probe.toolkit = find(
            "gpu", "toolkit", lambda: find_toolkit(vendor, site.gpu.home, environment)
        )
    for name in site.libraries:
        if found := find(name, name, library(name)):
            host_probe.libraries[name] = found


def _find_library(name: str, site: model.Site) -> Library:
    wanted = site.libraries[name]
    kind = wanted.kind if isinstance(wanted, model.Blas) else name
    kind = "rccl" if kind == "nccl" and site.gpu.vendor == "rocm" else kind
    header, library = _LIBRARY_FILES[kind]
    lib_dirs = [wanted.lib] if wanted.lib else [wanted.lib_dir, f"{wanted.home}/lib64"]

    def first(pattern: str, folders: list[str]) -> tuple[str, Path]:
        for folder in folders:
            if files := sorted(Path(folder).glob(pattern)):
                return folder, files[0]
        raise PreflightError(
            f"{name}: {pattern.removeprefix('**/')} is not in {' or '.join(folders)}.",
            fix=f"Correct {name}.home, or set {name}.include and {name}.lib.",
        )

    include_dir, header_file = first(header, [wanted.include_dir])
    lib_dir, library_file = first(library, lib_dirs)
    # These libraries run to hundreds of megabytes; the header and size tell releases apart.
    marks = [file_digest(header_file), library_file.resolve().name, library_file.stat().st_size]
    return Library(include_dir=include_dir, lib_dir=lib_dir, digest=digest_of(marks))
