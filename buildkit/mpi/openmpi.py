"""Open MPI, which HPC-X also ships."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.gpu.base import GpuVendor
from buildkit.mpi.base import MpiFamily, Variables

if TYPE_CHECKING:
    from buildkit.mpi.detection import FoundMpi

_ALGORITHMS = "basic_linear nonoverlapping recursive_doubling ring segmented_ring rabenseifner"


class OpenMpi(MpiFamily):
    name = "openmpi"
    version_macros = [("OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION")]
    launcher = "openmpi"
    srun_protocol = "pmix"
    lineage, name_pattern = "Open MPI", r"open[ -]?(mpi|rte)|\bompi|hpcx"
    algorithms = {
        name: {
            "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
            "OMPI_MCA_coll_tuned_allreduce_algorithm": str(number),
            # `tuned` must outrank `han`, but not the component that stages GPU buffers.
            "OMPI_MCA_coll_tuned_priority": "70",
            "OMPI_MCA_coll_hcoll_enable": "0",
        }
        for number, name in enumerate(_ALGORITHMS.split(), 1)
    }
    gpu_switch_advice = "OMPI_MCA_opal_cuda_support=1 for CUDA"

    def tcp_variables(self, vendor: GpuVendor | None) -> Variables:
        return {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^openib,uct,ofi,usnic"}

    def is_built_for(self, mpi: FoundMpi, vendor: GpuVendor, ucx_info: Callable[[], str]) -> bool:
        option = vendor.ucx_option
        return declares_support(mpi, vendor.name) or bool(option and option in ucx_info())


def declares_support(mpi: FoundMpi, vendor: str) -> bool:
    """Whether the headers set MPIX_CUDA_AWARE_SUPPORT, or its like for ROCm, as Open MPI's do."""
    header = Path(mpi.header)
    extension = header.parent / "openmpi" / "mpiext" / f"mpiext_{vendor}_c.h"
    text = "".join(f.read_text(errors="replace") for f in (header, extension) if f.is_file())
    return re.search(rf"#\s*define\s+MPIX_{vendor.upper()}_AWARE_SUPPORT\s+1", text) is not None
