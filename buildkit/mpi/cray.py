"""Cray MPICH."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.errors import PreflightError
from buildkit.gpu.base import GpuVendor
from buildkit.machine.environment import Environment
from buildkit.mpi.base import MPICH_ALGORITHM, MpiFamily

if TYPE_CHECKING:
    from buildkit.mpi.detection import FoundMpi


class CrayMpich(MpiFamily):
    name = "cray"
    version_macros = [("CRAY_MPICH_VERSION",)]
    c_wrapper = "cc"
    launcher = "pals"
    srun_protocol = "cray_shasta"
    algorithms = {
        name: {MPICH_ALGORITHM: name, "MPICH_COLL_OPT_OFF": "MPI_Allreduce"}
        for name in ("recursive_doubling", "reduce_scatter_allgather")
    }
    aborts_on_unknown_algorithm = False
    gpu_switch_advice = "MPICH_GPU_SUPPORT_ENABLED=1"

    def is_built_for(self, mpi: FoundMpi, vendor: GpuVendor, ucx_info: Callable[[], str]) -> bool:
        return mpi.gtl is not None

    def gpu_switches(self, mpi: FoundMpi, vendor: GpuVendor) -> list[str]:
        return ["MPICH_GPU_SUPPORT_ENABLED"]

    def find_gpu_transport(
        self, vendor: GpuVendor, linked: Mapping[str, str], library: str, environment: Environment
    ) -> str | None:
        if not (name := vendor.cray_gtl):
            return None
        if name in linked:
            return linked[name]
        folders = [
            Path(value.removeprefix("-L").strip())
            for variable, value in environment.from_modules.items()
            if variable.startswith("PE_MPICH_GTL_DIR_")
        ]
        folders += [parent / "gtl" / "lib" for parent in Path(library).parents]
        for folder in folders:
            if (folder / f"lib{name}.so").is_file():
                return str(folder / f"lib{name}.so")
        raise PreflightError(
            f"Cray MPICH needs lib{name}.so to take GPU buffers, and it was not found.",
            fix="Add the GPU's craype-accel module to `modules`, such as craype-accel-amd-gfx90a "
            "or craype-accel-nvidia80.",
        )
