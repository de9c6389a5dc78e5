"""Resolves a manifest against this machine once, and collects everything that is missing."""

import platform
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from buildkit.errors import BuildkitError, PreflightError
from buildkit.files import digest_of, file_digest
from buildkit.formats import Frozen
from buildkit.gpu import gpu_vendor
from buildkit.gpu.toolkit import Toolkit, find_toolkit
from buildkit.machine.environment import Environment
from buildkit.machine.modules import load_modules
from buildkit.machine.tools import Compiler, Python, find_compiler, find_python
from buildkit.mpi.detection import FoundMpi, find_mpi
from buildkit.mpi.recipe import MpiRecipe
from buildkit.site import model
from buildkit.site.manifest import Manifest, Unset
from buildkit.toolchain.contents import compiler_content, mpi_content, toolkit_content

T = TypeVar("T")

_LIBRARY_FILES = {
    "nccl": ("nccl.h", "libnccl.so"),
    "cudnn": ("cudnn.h", "libcudnn.so"),
    "nvshmem": ("nvshmem.h", "libnvshmem_host.so*"),
    "openblas": ("**/cblas.h", "libopenblas*"),
    "mkl": ("**/mkl.h", "**/libmkl_core*"),
    "blis": ("**/blis.h", "libblis*"),
    "nvpl": ("nvpl_blas.h", "libnvpl_blas*"),
    "flexiblas": ("**/flexiblas_api.h", "libflexiblas*"),
}


class FoundLibrary(Frozen):
    include_dir: str
    lib_dir: str
    digest: str


class Toolchain(Frozen):
    """Everything on the machine that affects a build."""

    platform: str
    python: Python
    c: Compiler
    cxx: Compiler
    mpi: FoundMpi
    toolkit: Toolkit | None
    libraries: dict[str, FoundLibrary]
    #: For `c`, `cxx`, `mpi` and `toolkit`: a digest of its supporting files, such as `as` and `ld`.
    contents: dict[str, str] = {}


@dataclass(frozen=True)
class HostProbe:
    """What a manifest resolves to on this host. A part that was not found is None."""

    manifest: Manifest
    site: model.Site
    environment: Environment
    #: By part: modules, variables, python, cc, cxx, mpi, gpu, toolkit, and each library's key.
    problems: Mapping[str, BuildkitError] = field(default_factory=dict)
    python: Python | None = None
    c: Compiler | None = None
    cxx: Compiler | None = None
    mpi: FoundMpi | None = None
    toolkit: Toolkit | None = None
    libraries: Mapping[str, FoundLibrary] = field(default_factory=dict)
    #: What `mpi.build` compiles here. `mpi` is None until that is done.
    mpi_recipe: MpiRecipe | None = None

    def toolchain(self) -> Toolchain:
        """Returns the toolchain, or raises one error that lists every problem."""
        return self._toolchain

    @cached_property
    def _toolchain(self) -> Toolchain:
        if self.problems or not (self.python and self.c and self.cxx and self.mpi):
            lines = (f"{error.message}\n  fix: {error.fix}" for error in self.problems.values())
            raise PreflightError("\n".join(lines))
        with ThreadPoolExecutor() as pool:  # Each compiler has about 100 MB to hash.
            hashing = {
                "c": pool.submit(compiler_content, self.c, "c", self.environment),
                "cxx": pool.submit(compiler_content, self.cxx, "cxx", self.environment),
                "mpi": pool.submit(mpi_content, self.mpi),
            }
            if self.toolkit:
                hashing["toolkit"] = pool.submit(toolkit_content, self.toolkit)
        return Toolchain(
            platform=f"{platform.machine()} {'-'.join(platform.libc_ver())}",
            python=self.python,
            c=self.c,
            cxx=self.cxx,
            mpi=self.mpi,
            toolkit=self.toolkit,
            libraries=dict(self.libraries),
            contents={part: digest.result() for part, digest in hashing.items()},
        )


def attempt(problems: dict[str, BuildkitError], part: str, find: Callable[[], T]) -> T | None:
    """Records a failure in `problems`, so that all of them can be reported at once."""
    problems.pop(part, None)
    try:
        return find()
    except BuildkitError as error:
        problems[part] = error
        return None


def probe_host(manifest: Manifest, environ: Mapping[str, str]) -> HostProbe:
    site, unset = manifest.resolve(environ)
    problems: dict[str, BuildkitError] = {}
    loaded = None
    if not any(variable.key == "modules" for variable in unset):
        loaded = attempt(problems, "modules", lambda: load_modules(site.modules, environ))
    if loaded:
        site, unset = manifest.resolve(loaded.variables)
    if needed := [variable for variable in unset if _is_needed(variable, environ)]:
        problems["variables"] = unset_error(needed, site)
    probe = HostProbe(manifest, site, loaded or Environment(environ), problems)
    blocked = {variable.key.partition(".")[0] for variable in needed}
    return _with_parts(probe, blocked) if loaded else probe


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


def _with_parts(probe: HostProbe, blocked: set[str]) -> HostProbe:
    """Finds each tool, except those in `blocked`: the sections that use an unset variable."""
    site, environment, problems = probe.site, probe.environment, dict(probe.problems)
    vendor = gpu_vendor(site)

    def find(section: str, part: str, finder: Callable[..., T], *arguments: object) -> T | None:
        return None if section in blocked else attempt(problems, part, lambda: finder(*arguments))

    python = find("python", "python", find_python, site.python, environment)
    c = find("compilers", "cc", find_compiler, site.compilers.c, "compilers.c", environment)
    cxx = find("compilers", "cxx", find_compiler, site.compilers.cxx, "compilers.cxx", environment)
    mpi = find("mpi", "mpi", find_mpi, site.mpi, vendor, environment)
    toolkit = None
    if vendor:
        toolkit = find("gpu", "toolkit", find_toolkit, vendor, site.gpu.home, environment)
    found = {name: find(name, name, _find_library, name, site) for name in site.libraries}
    libraries = {name: library for name, library in found.items() if library}
    return HostProbe(
        probe.manifest, site, environment, problems, python, c, cxx, mpi, toolkit, libraries
    )


def _find_library(name: str, site: model.Site) -> FoundLibrary:
    wanted = site.libraries[name]
    kind = wanted.kind if isinstance(wanted, model.Blas) else name
    header, library = _LIBRARY_FILES[kind]
    if kind == "nccl" and (vendor := gpu_vendor(site)):
        header, library = vendor.nccl_header, f"lib{vendor.nccl_name}.so"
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
    return FoundLibrary(include_dir=include_dir, lib_dir=lib_dir, digest=digest_of(marks))
