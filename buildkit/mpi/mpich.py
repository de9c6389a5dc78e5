"""MPICH."""

from __future__ import annotations

import mmap
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.mpi.base import MPICH_ALGORITHM, MpiFamily, Variables
from buildkit.site.model import Flavor

if TYPE_CHECKING:
    from buildkit.mpi.detection import FoundMpi

_ALGORITHMS = (
    "smp recursive_doubling recursive_multiplying reduce_scatter_allgather tree recexch ring "
    "k_reduce_scatter_allgather"
)


class Mpich(MpiFamily):
    name: Flavor = "mpich"
    version_macros = [("MPICH_VERSION",)]
    tuning_pattern = "MPIR_CVAR_|MPICH_"
    path_pattern: str | None = "mpich"
    name_pattern = r"(?<!cray[ -])mpich|hydra"
    algorithms = {
        # Without the second variable, the device layer uses its own algorithm.
        name: {MPICH_ALGORITHM: name, "MPIR_CVAR_ALLREDUCE_DEVICE_COLLECTIVE": "0"}
        for name in _ALGORITHMS.split()
    }
    gpu_switch_advice = "MPIR_CVAR_ENABLE_GPU=1"

    def installed_algorithms(self, mpi: FoundMpi) -> Mapping[str, Variables]:
        with (
            Path(mpi.library).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            # The library holds the variable's description, which lists its values.
            listed = b" ".join(re.findall(rb"Variable to select allreduce algorithm[^\0]*", data))
            return {
                name: variables
                for name, variables in self.algorithms.items()
                if re.search(rb"%b +- " % name.encode(), listed)
                or (name.startswith("osu_") and data.find(name.encode()) >= 0)
            }
