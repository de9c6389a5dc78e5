"""What the tool needs to know about a GPU vendor."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from buildkit.machine.binaries import embedded_archs
from buildkit.machine.environment import Environment
from buildkit.payload.node.hardware import read
from buildkit.site.model import Site

#: PCI classes: a display controller of any kind, or a processing accelerator.
_GPU_CLASSES = ("0x03", "0x12")


class GpuVendor(abc.ABC):
    """A vendor must set each attribute that has no default here."""

    #: `name` is the manifest's spelling, and `title` is the one for messages.
    name: str
    title: str

    # The toolkit.
    compiler: str
    #: What the compiler needs in order to print its version.
    compiler_variables: Mapping[str, str] = {}
    #: Variables that may name the toolkit's folder, with the usual one first.
    home_variables: Sequence[str]
    usual_home: str
    #: Patterns for modules that are the whole toolkit, and for those that `doctor` may suggest.
    toolkit_modules: str
    suggested_modules: str
    #: Globs for the toolkit's digest. Libraries are large, so only their size counts.
    hashed_files: str
    measured_files: str
    #: The runtime library, without `lib` and `.so`, and the flags that its header needs.
    runtime: str
    runtime_flags: Sequence[str] = ()
    #: Whether two major versions of the runtime can be loaded into one process.
    runtimes_coexist = False
    math_headers: str
    math_headers_fix: str

    # Architectures.
    #: Patterns for the names that clusters give their GPUs, each with its architecture.
    models: Mapping[str, str] = {}
    #: Matches CRAY_ACCEL_TARGET, and captures the architecture.
    cray_target: str | None = None
    #: The first toolkit that compiles for an architecture, and the first that no longer does.
    added_in: Mapping[str, str] = {}
    dropped_in: Mapping[str, str] = {}

    # PyTorch's build.
    use_variable: str
    archs_variable: str
    #: Further build variables that matter only when kernels are compiled.
    kernel_variables: Sequence[str] = ()
    needs_hipify = False
    cmake_language: str
    #: For each part of the toolkit, the CMake cache entry that says where it was found.
    cmake_locations: Mapping[str, str]
    #: The label of the line in CMake's output that lists the architectures, a pattern for one
    #: architecture, and whether that line is part of PyTorch's summary.
    cmake_archs_label: str
    cmake_arch_pattern: str
    cmake_summary_has_archs = True
    #: Libraries that PyTorch silently does without. A build's record lists the missing ones.
    optional_libraries: Sequence[str] = ()
    #: A script in payload/ that must stand between ccache and the compiler.
    ccache_wrapper: str | None = None
    #: Set if CMake ignores compiler launchers for this language. It holds the compiler's cache
    #: entry, and CMake code that keeps that entry from being overridden.
    cmake_compiler_override: tuple[str, str] | None = None

    # The vendor's counterpart of NCCL.
    nccl_name = "nccl"
    nccl_header = "nccl.h"
    #: Whether the toolkit includes it. If so, PyTorch neither builds it nor checks its version.
    toolkit_has_nccl = False
    #: Its cache entry, if CMake finds it as a package.
    nccl_cmake_package: str | None = None

    # A built torch.
    torch_device = "cuda"
    #: The backends that `bench` times beside MPI. torch calls RCCL `nccl` too.
    torch_backends: Sequence[str] = ("nccl",)
    torch_library: str
    #: The attribute of `torch.version` that a build for this vendor sets.
    torch_version_key: str
    #: By PyTorch release, the toolkits of its official wheels (from RELEASE.md), oldest first.
    official_toolkits: Mapping[str, str] = {}
    #: If PyPI's default torch is for this vendor, a pattern for the runtime's package.
    pypi_runtime: str | None = None

    # MPIs, containers and the driver.
    #: Which of the queries in payload/ask_mpi.py asks an MPI about these GPUs.
    mpi_query: str
    #: What an MPICH library calls or loads when it is built for this vendor.
    mpich_marks: Sequence[bytes]
    cray_gtl: str | None = None
    #: If Open MPI can support these GPUs through UCX alone, the configure option that UCX needs.
    ucx_option: str | None = None
    container_flags: Sequence[str] = ()
    #: Matches how a loader, linker, MPI or runtime says that the host has no driver.
    no_driver_pattern: str

    def __str__(self) -> str:
        return self.name

    @abc.abstractmethod
    def visible_gpus(self, environment: Environment) -> list[str]:
        """The architecture of each GPU on this host, according to the driver."""

    @abc.abstractmethod
    def fault(self, environment: Environment) -> str | None:
        """What is wrong, if this host has such a GPU and it cannot be used."""

    @abc.abstractmethod
    def build_variables(self, site: Site) -> dict[str, str]:
        """Returns the vendor's build variables other than `use_variable` and `archs_variable`."""

    @abc.abstractmethod
    def kernel_flags(
        self, archs: Sequence[str], cxx: Callable[[], str], flags: Callable[[str], list[str]]
    ) -> list[str]:
        """Returns the flags for `doctor`'s test kernel. `flags` splits a build variable."""

    def home_of(self, compiler: str, environment: Environment) -> str:
        return str(Path(compiler).resolve().parent.parent)

    def version_text(self, home: str, banner: str) -> str:
        """A text whose first number is the toolkit's version. `banner` is the compiler's."""
        return banner

    def sysroot(self, home: str) -> str:
        """The toolkit's folder that holds `include`."""
        return home

    def math_home(self, home: str, version: str) -> str | None:
        """The folder of the math libraries, if it is outside the toolkit."""
        return None

    def wheel_variant(self, toolkit: str) -> str:
        return self.name + toolkit

    def target(self, arch: str) -> str:
        """The architecture without its options."""
        return arch

    def cmake_archs(self, archs: Sequence[str]) -> set[str]:
        """Returns what `cmake_arch_pattern` must match in CMake's output for `archs`."""
        return set(archs)

    def runs_on(self, arch: str, gpu: str) -> bool:
        """Whether code that was compiled for `arch` runs on a GPU of architecture `gpu`."""
        return self.target(arch) == gpu

    def has_code_for(self, arch: str, found: set[str], *, or_compatible: bool) -> bool:
        """`found` has the targets in a binary, as the compiler names them."""
        return self.target(arch) in found

    def compiled_archs(self, library: Path, arch_flags: Sequence[str]) -> set[str]:
        """Returns the targets in `library`. `arch_flags` is torch's own list of them."""
        return embedded_archs(library)

    def unsupported_archs(
        self, archs: Sequence[str], version: str, ask_compiler: Callable[[str], str]
    ) -> tuple[str, str] | None:
        """A cause and its fix, if the compiler says that it lacks one of `archs`."""
        return None

    def source_conflicts(
        self, ref: str, module: str, version: Version
    ) -> Iterator[tuple[str, str]]:
        """Yields a cause and a fix if the name of `ref` shows that this toolkit cannot build it."""
        yield from ()


def pci_gpus(vendor_id: str) -> list[Path]:
    return [
        device
        for device in sorted(Path("/sys/bus/pci/devices").glob("*"))
        if read(device / "vendor") == vendor_id and read(device / "class").startswith(_GPU_CLASSES)
    ]
