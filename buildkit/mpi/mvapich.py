"""MVAPICH and MVAPICH2."""

from __future__ import annotations

from typing import TYPE_CHECKING

from buildkit.gpu.base import GpuVendor
from buildkit.mpi.mpich import Mpich
from buildkit.site.model import Flavor

if TYPE_CHECKING:
    from buildkit.mpi.detection import FoundMpi


class Mvapich(Mpich):
    name: Flavor = "mvapich"
    version_macros = [("MVAPICH_VERSION",), ("MVAPICH2_VERSION",)]
    library_marks = [b"MVAPICH Version"]
    tuning_pattern = "MVP_|MV2_"
    path_pattern = name_pattern = "mvapich"
    no_binding = {"MV2_ENABLE_AFFINITY": "0", "MVP_ENABLE_AFFINITY": "0"}
    gpu_switch_advice = "MPIR_CVAR_ENABLE_GPU=1, or MV2_USE_CUDA=1 for MVAPICH2"

    def gpu_switches(self, mpi: FoundMpi, vendor: GpuVendor) -> list[str]:
        return [f"MV2_USE_{vendor.name.upper()}"] if mpi.version.startswith("2.") else []
