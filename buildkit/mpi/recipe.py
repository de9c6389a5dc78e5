"""What `mpi.build` compiles: the pinned Open MPI, and its configure options for this site."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.files import file_digest
from buildkit.formats import Frozen, Stored
from buildkit.gpu.toolkit import Toolkit
from buildkit.machine.environment import Environment
from buildkit.site import model

VERSION = "5.0.7"
UPSTREAM_URL = f"https://download.open-mpi.org/release/open-mpi/v5.0/openmpi-{VERSION}.tar.bz2"
UPSTREAM_SHA256 = "119f2009936a403334d0df3c0d74d5595a32d99497f9b1d41e90019fee2fc2dd"
#: Debian's archive of the same release, for a machine that reaches only its apt mirror.
DEBIAN_PATH = f"pool/main/o/openmpi/openmpi_{VERSION}.orig.tar.xz"
DEBIAN_SHA256 = "97f10c04e9b9a1771db3fd005009e4c07afa3ce739f940e41eb0fc7397cb9473"

#: Leaves out what PyTorch never calls, and the bundled hwloc's optional libraries.
BASE_OPTIONS = [
    *("--disable-mpi-fortran", "--disable-oshmem", "--disable-io-romio", "--disable-sphinx"),
    *("--disable-dependency-tracking", "--disable-libxml2", "--disable-cairo", "--disable-gl"),
    *("--disable-opencl", "--disable-nvml", "--disable-rsmi", "--disable-libudev", "CFLAGS=-O2"),
]
#: What the PRRTE inside this Open MPI needs.
_OLDEST_PMIX = (4, 2, 4)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CMAKE_PREFIX_PATH")
_SYSTEM_PREFIXES = ("usr/local", "usr", "usr/lib/*-linux-gnu/pmix2")


class MpiRecipe(Frozen):
    #: Covers the source, the options, the compilers, the toolkit and the libraries.
    key: str
    options: list[str]
    #: The components that the built library must list, as FRAMEWORK:NAME.
    components: list[str]
    #: Why a library that the site has is not used.
    notes: list[str]


class BuiltMpi(Stored):
    """Kept in the MPI's prefix, and in the lock file of each build on it."""

    FORMAT = "buildkit-mpi"

    recipe: MpiRecipe
    source_sha256: str


@dataclass(frozen=True)
class _Library:
    prefix: Path
    header: Path
    file: Path

    def options(self, name: str) -> list[str]:
        if self.prefix == Path("/usr"):  # Naming it would put /usr/lib before the modules' folders.
            return [f"--with-{name}" + ("" if name in ("ucx", "ofi") else "=external")]
        return [f"--with-{name}={self.prefix}", f"--with-{name}-libdir={self.file.parent}"]


class SiteOptions:
    """Chooses the options for the site's GPUs, network and scheduler.

    Each library is either asked for or switched off, because configure silently leaves out one
    that it cannot use, and silently takes one that it finds.
    """

    def __init__(
        self, given: Sequence[str], toolkit: Toolkit | None, environment: Environment
    ) -> None:
        self.options: list[str] = [*BASE_OPTIONS]
        self.components: list[str] = []
        self.notes: list[str] = []
        #: The checksums of the chosen libraries' version headers.
        self.digests: list[str] = []
        self._given, self._environment = given, environment
        if toolkit:
            self.options.append(f"--with-{toolkit.vendor}={toolkit.sysroot}")
            self.components.append(f"accelerator:{toolkit.vendor}")
        self._add_network("ucx", "pml", self._find_ucx(toolkit))
        self._add_network("ofi", "mtl", self._find("rdma/fabric.h", "libfabric.so"))
        self._add_slurm()
        self.options += given

    def _is_given(self, name: str) -> bool:
        return any(re.match(rf"--with(out)?-({name})(=|$)", option) for option in self._given)

    def _find(self, header: str, library: str) -> _Library | None:
        """Looks in the modules' prefixes, and then in the system's."""
        paths = (self._environment.from_modules.get(name, "") for name in _SEARCH_PATHS)
        folders = [Path(entry) for path in paths for entry in path.split(":") if entry[:1] == "/"]
        prefixes = [prefix for folder in folders for prefix in (folder, folder.parent)]
        prefixes = [prefix for prefix in prefixes if prefix not in (Path("/"), Path("/usr"))]
        prefixes += [prefix for each in _SYSTEM_PREFIXES for prefix in Path("/").glob(each)]
        for prefix in prefixes:
            if (prefix / "include" / header).is_file():
                for folder in ("lib64", "lib", "lib/*-linux-gnu"):
                    for file in prefix.glob(f"{folder}/{library}"):
                        return _Library(prefix, prefix / "include" / header, file)
        return None

    def _use(self, name: str, library: _Library) -> None:
        self.options += library.options(name)
        self.digests.append(file_digest(library.header))

    def _find_ucx(self, toolkit: Toolkit | None) -> _Library | None:
        ucx = self._find("ucp/api/ucp_version.h", "libucp.so")
        if not ucx or not toolkit or any(ucx.file.parent.glob(f"ucx/libuct_{toolkit.vendor}.so*")):
            return ucx
        # Open MPI would prefer this UCX on InfiniBand, and crash on the first GPU buffer.
        if not self._is_given("ucx"):
            self.notes.append(
                f"The UCX in {ucx.prefix} has no {toolkit.gpu.title} support, so Open MPI is built "
                "without it. For InfiniBand, add the module of a UCX that has it to `modules`."
            )
        return None

    def _add_network(self, name: str, framework: str, library: _Library | None) -> None:
        if self._is_given("ofi|libfabric" if name == "ofi" else name):
            return
        if library:
            self._use(name, library)
            self.components.append(f"{framework}:{name}")
        else:
            self.options.append(f"--without-{name}")

    def _add_slurm(self) -> None:
        """Open MPI 5 speaks only PMIx to srun. Its own PMIx works with other versions too."""
        has_slurm = self._environment.which("srun") is not None
        if has_slurm and not self._is_given("slurm"):
            self.options.append("--with-slurm")
        if self._is_given("pmix|hwloc|libevent|prrte"):
            return
        # A PMIx must share its hwloc and libevent with Open MPI, so all or none are the site's.
        pmix = self._find("pmix_version.h", "libpmix.so") if has_slurm else None
        hwloc = self._find("hwloc.h", "libhwloc.so")
        libevent = self._find("event2/thread.h", "libevent_core.so")
        if pmix and hwloc and libevent and _pmix_version(pmix.header) >= _OLDEST_PMIX:
            for name, library in (("pmix", pmix), ("hwloc", hwloc), ("libevent", libevent)):
                self._use(name, library)
        else:
            self.options += [f"--with-{name}=internal" for name in ("pmix", "hwloc", "libevent")]
        self.options.append("--with-prrte=internal")


def _pmix_version(header: Path) -> tuple[int, ...]:
    pattern = r"#define\s+PMIX_VERSION_(?:MAJOR|MINOR|RELEASE)\s+(\d+)"
    return tuple(map(int, re.findall(pattern, header.read_text(errors="replace"))))


def offer_to_build(wanted: model.Mpi) -> str:
    """The advice for an MPI that is not GPU-aware."""
    cleared = "".join(f" --set mpi.{key}=" for key in wanted.naming_keys)
    return (
        f"To have a GPU-aware Open MPI compiled, add --set mpi.build=openmpi{cleared} to `build`."
    )
