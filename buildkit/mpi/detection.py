"""Finding the manifest's MPI, by asking its compiler wrappers."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from buildkit.errors import PreflightError
from buildkit.files import digest_of, file_digest
from buildkit.formats import Frozen
from buildkit.gpu.base import GpuVendor
from buildkit.machine.binaries import library_mentions
from buildkit.machine.environment import Environment
from buildkit.mpi import FAMILIES
from buildkit.mpi.base import MpiFamily
from buildkit.mpi.mpich import Mpich
from buildkit.mpi.recipe import BuiltMpi
from buildkit.payload.build_patterns import MPI_LIBRARY
from buildkit.site import model

_SYSTEM_FOLDER = re.compile(r"(/usr)?/lib(64|/\w+-linux-gnu)?")


class MpiWrapper(Frozen):
    path: str
    include_dirs: list[str]
    #: Name to file, in link order.
    libraries: dict[str, str]


class FoundMpi(Frozen):
    home: str
    flavor: model.Flavor
    version: str
    c: MpiWrapper
    cxx: MpiWrapper
    header: str
    library: str
    #: Cray's GPU transport library, on a GPU site.
    gtl: str | None = None
    digest: str
    #: How `mpi.build` made it.
    built: BuiltMpi | None = None

    @property
    def family(self) -> MpiFamily:
        return FAMILIES[self.flavor]

    @property
    def lib_dirs(self) -> list[str]:
        """The folders that the loader would not search by itself."""
        files = [self.library, *self.cxx.libraries.values(), *filter(None, [self.gtl])]
        folders = dict.fromkeys(str(Path(file).parent) for file in files)
        return [folder for folder in folders if not _SYSTEM_FOLDER.fullmatch(folder)]

    @property
    def search_paths(self) -> dict[str, str]:
        """CPATH and LIBRARY_PATH for the wrappers, whose own paths are stale if the MPI moved."""
        if not self.lib_dirs:
            return {}
        return {"CPATH": str(Path(self.header).parent), "LIBRARY_PATH": ":".join(self.lib_dirs)}

    @property
    def include_flags(self) -> list[str]:
        folders = dict.fromkeys([str(Path(self.header).parent), *self.c.include_dirs])
        return [f"-I{folder}" for folder in folders]

    def link_flags(self, wrapper: MpiWrapper) -> list[str]:
        run_paths = [f"-Wl,-rpath,{folder}" for folder in self.lib_dirs]
        return [*wrapper.libraries.values(), *self.gtl_link_flags, *run_paths]

    @property
    def gtl_link_flags(self) -> list[str]:
        # Nothing calls the library by name, so --as-needed would drop it.
        return [f"-Wl,--push-state,--no-as-needed,{self.gtl},--pop-state"] if self.gtl else []


def find_mpi(wanted: model.Mpi, vendor: GpuVendor | None, environment: Environment) -> FoundMpi:
    if wanted.build == "openmpi":
        raise PreflightError("The site's Open MPI is not compiled yet.", fix="Run `build`.")
    cc = _find_c_wrapper(wanted, environment)
    is_cray = Path(cc).name == "cc"
    c = _ask_wrapper(cc, environment, is_cray=is_cray)
    cxx = _ask_wrapper(_find_cxx_wrapper(wanted, cc, environment), environment, is_cray=is_cray)
    header, library = _header(c), _main_library(c)
    if Path(library).resolve() != Path(_main_library(cxx)).resolve():
        raise PreflightError(
            f"{c.path} and {cxx.path} belong to different MPIs.",
            fix="Set mpi.cc and mpi.cxx to the wrappers of one installation.",
        )
    family, version = _identify(Path(header), Path(library))
    family = FAMILIES[wanted.flavor] if wanted.flavor else family
    gtl = family.find_gpu_transport(vendor, c.libraries, library, environment) if vendor else None
    files = {header, *c.libraries.values(), *cxx.libraries.values(), *filter(None, [gtl])}
    return FoundMpi(
        home=wanted.home or str(Path(header if is_cray else cc).parent.parent),
        flavor=family.name,
        version=version,
        c=c,
        cxx=cxx,
        header=header,
        library=library,
        gtl=gtl,
        digest=digest_of({file: file_digest(Path(file)) for file in files}),
    )


def _find_c_wrapper(wanted: model.Mpi, environment: Environment) -> str:
    on_cray = wanted.flavor == "cray" or (
        not wanted.flavor and not wanted.home and "CRAY_MPICH_DIR" in environment.from_modules
    )
    name = wanted.cc or ("cc" if on_cray else "mpicc")
    if wanted.home and "/" not in name and name != "cc":
        name = f"{wanted.home}/bin/{name}"  # PATH might lead to another MPI's wrapper.
    if found := environment.which(name):
        return found
    raise PreflightError(
        f"No MPI: {name} was not found.",
        fix=wanted.obtain.strip()
        or "Set mpi.home to the prefix that holds bin/mpicc, add the MPI's module to `modules`, "
        "or install its development package.",
    )


def _find_cxx_wrapper(wanted: model.Mpi, cc: str, environment: Environment) -> str:
    folder, name = Path(cc).parent, Path(cc).name
    twins = [name.replace("cc", cxx, 1) for cxx in ("cxx", "c++", "CC")]
    names = [wanted.cxx] if wanted.cxx else [str(folder / twin) for twin in twins if twin != name]
    for candidate in names:
        if found := environment.which(candidate, first=[folder]):
            return found
    raise PreflightError(
        f"The MPI's C++ wrapper was not found ({wanted.cxx or f'none is beside {cc}'}).",
        fix="Set mpi.cxx to its path.",
    )


def _ask_wrapper(path: str, environment: Environment, *, is_cray: bool) -> MpiWrapper:
    questions = ["--cray-print-opts=cflags", "--cray-print-opts=libs"] if is_cray else ["-show"]
    words: list[str] = []
    for question in questions:
        done = environment.runner().capture([path, question], check=False)
        if not done.ok and "-wrapper-data.txt" in done.output:
            raise _moved_open_mpi(path)
        if not done.ok:
            raise PreflightError(
                f"`{path} {question}` {done.ending}: {done.output[-300:]}",
                fix="Load the modules that this MPI needs, or point `mpi` at a working one.",
            )
        words += shlex.split(done.stdout)
    words = [part for word in words for part in _unwrap_linker_flag(word)]

    def values(*flags: str) -> list[str]:
        joined = [w.removeprefix(f) for w in words for f in flags if w.startswith(f) and w != f]
        separate = [words[i + 1] for i, word in enumerate(words[:-1]) if word in flags]
        return list(dict.fromkeys([*joined, *separate]))

    # The rest (libsci, hwloc, ...) are the wrapper's extras, or libmpi's own dependencies.
    names = [name for name in values("-l") if "mpi" in name and not re.match("sci|hdf|net", name)]
    includes = values("-I", "-isystem")
    folders = [*values("-L"), *map(str, Path("/usr/lib").glob("*-linux-gnu")), "/usr/lib64"]
    if not is_cray and (prefix := _moved_prefix(path, includes)):
        if (prefix / "share/openmpi").is_dir():
            raise _moved_open_mpi(path)
        # The original prefix may now hold another version, so take no MPI file from there.
        others = (f for f in includes if Path(f).is_dir() and not Path(f, "mpi.h").exists())
        includes = [str(prefix / "include"), *others]
        folders = [str(prefix / "lib"), str(prefix / "lib64")]
    libraries = {}
    for name in names:
        files = (Path(folder, f"lib{name}.so") for folder in [*folders, "/usr/lib"])
        if not (file := next(filter(Path.is_file, files), None)):
            raise PreflightError(
                f"{path} links lib{name}.so, which is in none of its folders.",
                fix="Install the MPI's development package. PyTorch needs its shared library.",
            )
        libraries[name] = str(_behind_linker_script(file))
    return MpiWrapper(path=path, include_dirs=includes, libraries=libraries)


def _moved_prefix(wrapper: str, includes: list[str]) -> Path | None:
    """Where the MPI is, if its wrapper still names the place that it was built for.

    MVAPICH-Plus is installed without root by unpacking an RPM, which leaves /opt/mvapich in mpicc.
    """
    prefix = Path(wrapper).resolve().parent.parent
    own = prefix / "include/mpi.h"
    if prefix == Path("/usr") or not own.is_file() or not any(prefix.glob("lib*/libmpi*.so")):
        return None
    named = [Path(folder, "mpi.h") for folder in includes]
    return None if any(file.is_file() and file.samefile(own) for file in named) else prefix


def _moved_open_mpi(wrapper: str) -> PreflightError:
    """Unlike MPICH, a moved Open MPI looks for its plugins and daemons in its original prefix."""
    return PreflightError(
        f"{wrapper} belongs to an Open MPI that was built for another folder.",
        fix="Add a module that sets OPAL_PREFIX to `modules` (HPC-X ships one), or install this "
        "Open MPI in the folder that it was configured for.",
    )


def _behind_linker_script(library: Path) -> Path:
    """A wheel cannot hold links, so its libmpi.so is a line such as `INPUT(libmpi.so.12)`."""
    with library.open("rb") as file:
        named = re.match(rb"\s*(?:INPUT|GROUP)\s*\(\s*([^\s)]+)", file.read(200))
    return library.parent / named[1].decode() if named else library


def _unwrap_linker_flag(word: str) -> list[str]:
    """Cray prints `-Wl,--as-needed,-lmpi_gnu_123,--no-as-needed`."""
    return word.split(",")[1:] if word.startswith("-Wl,") else [word]


def _header(wrapper: MpiWrapper) -> str:
    for folder in [*wrapper.include_dirs, f"{Path(wrapper.path).parent.parent}/include"]:
        if Path(folder, "mpi.h").is_file():
            return str(Path(folder, "mpi.h"))
    raise PreflightError(
        f"{wrapper.path} names no folder that holds mpi.h.",
        fix="Install the MPI's development package, or load its module.",
    )


def _main_library(wrapper: MpiWrapper) -> str:
    for name, file in wrapper.libraries.items():
        if MPI_LIBRARY.match(f"lib{name}.so"):
            return file
    raise PreflightError(
        f"{wrapper.path} links no MPI library.",
        fix="Point `mpi` at an MPI's wrappers. On a Cray, load the cray-mpich module.",
    )


def _identify(header: Path, library: Path) -> tuple[MpiFamily, str]:
    """Reads the files, because a GPU-aware library may not load on a login node."""
    text = header.read_text(errors="replace")
    macros = dict(re.findall(r'^#\s*define\s+(\w+_VERSION)\s+"?([\w.]+)', text, re.MULTILINE))
    matches = (
        (family, names)
        for family in FAMILIES.values()
        for names in family.version_macros
        if names[0] in macros
    )
    family, names = next(matches, (FAMILIES["mpich"], ["MPICH_VERSION"]))
    if isinstance(family, Mpich):
        marked = (f for f in FAMILIES.values() if library_mentions(library, *f.library_marks))
        family = next(marked, family)
    return family, ".".join(macros.get(name, "unknown") for name in names)


def presumed_family(site: model.Site) -> MpiFamily:
    """A guess from the manifest alone, for a machine that does not have the site's MPI."""
    if site.mpi.flavor or site.mpi.build == "openmpi":
        return FAMILIES[site.mpi.flavor or "openmpi"]
    tuning = " ".join(f"{name}={value}" for name, value in site.launch.env.items())
    loads = [command for command in site.modules if command.startswith("load")]
    paths = " ".join([site.launch.launcher, site.mpi.cc or "", site.mpi.home or "", *loads]).lower()
    for family in FAMILIES.values():
        for pattern, text in ((family.tuning_pattern, tuning), (family.path_pattern, paths)):
            if pattern and re.search(pattern, text):
                return family
    return FAMILIES["openmpi"]
