"""What the tool needs to know about a family of MPI libraries."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from buildkit.gpu.base import GpuVendor
from buildkit.machine.binaries import library_mentions
from buildkit.machine.environment import Environment
from buildkit.site.model import Flavor

if TYPE_CHECKING:
    from buildkit.mpi.detection import FoundMpi

Variables = Mapping[str, str]
MPICH_ALGORITHM = "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM"
MPICH_COMPOSITION = "MPIR_CVAR_ALLREDUCE_COMPOSITION"


class MpiFamily:
    """The defaults suit a descendant of MPICH, which most MPIs are."""

    name: Flavor
    #: Groups of mpi.h macros. Each group is one way to spell the version.
    version_macros: Sequence[Sequence[str]] = ()
    #: Strings in the library that identify an MPI whose mpi.h is the same as its upstream's.
    library_marks: Sequence[bytes] = ()
    #: A dry run guesses the family by matching these against launch.env, and paths and modules.
    tuning_pattern: str | None = None
    path_pattern: str | None = None
    c_wrapper = "mpicc"

    #: The kind of its own launcher, and what that launcher always needs.
    launcher: Literal["openmpi", "hydra", "pals"] = "hydra"
    launcher_args: Sequence[str] = ()
    srun_protocol = "pmi2"
    #: A launcher can start only programs of an MPI with the same `lineage`. `name_pattern` finds
    #: the family's name in a path, a module or a version text.
    lineage = "MPICH"
    name_pattern: str | None = None
    #: Keeps the library from binding each rank again in MPI_Init.
    no_binding: Variables = {}

    #: The allreduce algorithms that some release has, with the variables that select each.
    algorithms: Mapping[str, Variables] = {}
    #: Whether MPI_Init aborts if a known variable names an unknown algorithm.
    aborts_on_unknown_algorithm = True
    #: Whether `doctor` reports tuning variables that the library does not read.
    reports_unread_tuning = True
    gpu_switch_advice = "see its manual"

    def installed_algorithms(self, mpi: FoundMpi) -> Mapping[str, Variables]:
        return self.algorithms

    @property
    def algorithm_variables(self) -> set[str]:
        """Every variable that affects which allreduce algorithm runs."""
        names = {name for variables in self.algorithms.values() for name in variables}
        return names | ({MPICH_COMPOSITION} if MPICH_ALGORITHM in names else set())

    def tcp_variables(self, vendor: GpuVendor | None) -> Variables:
        """Selects TCP between hosts, and keeps shared memory and GPU links within a host."""
        transports = "tcp,self,sm" + (f",{vendor}" if vendor else "")
        return {"UCX_TLS": transports, "UCX_NET_DEVICES": "all", "FI_PROVIDER": "tcp"}

    def find_gpu_transport(
        self, vendor: GpuVendor, linked: Mapping[str, str], library: str, environment: Environment
    ) -> str | None:
        """A further library that programs must link in order to pass GPU buffers."""
        return None

    def is_built_for(self, mpi: FoundMpi, vendor: GpuVendor, ucx_info: Callable[[], str]) -> bool:
        """Judges by the files, because a GPU-aware library may not load on a login node."""
        return library_mentions(Path(mpi.library), *vendor.mpich_marks)

    def gpu_switches(self, mpi: FoundMpi, vendor: GpuVendor) -> list[str]:
        """Variables that must be 1, because GPU support is off by default."""
        return []
