"""Each MPI's allreduce algorithms, and the variables that select them."""

from __future__ import annotations

import mmap
import re
from collections.abc import Mapping
from pathlib import Path

from buildkit.errors import InputError
from buildkit.mpi.detection import Mpi
from buildkit.site.model import Flavor

Variables = Mapping[str, str]
_MPICH_CHOICE = "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM"
_COMPOSITION = "MPIR_CVAR_ALLREDUCE_COMPOSITION"


def _open_mpi(number: int) -> Variables:
    return {
        "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
        "OMPI_MCA_coll_tuned_allreduce_algorithm": str(number),
        # Above han, which would take the call, and below the component that stages GPU buffers.
        "OMPI_MCA_coll_tuned_priority": "70",
        "OMPI_MCA_coll_hcoll_enable": "0",
    }


def _mpich(names: str) -> dict[str, Variables]:
    # The device layer would otherwise use its own algorithm, whatever is chosen.
    others = {"MPIR_CVAR_ALLREDUCE_DEVICE_COLLECTIVE": "0"}
    return {name: {_MPICH_CHOICE: name, **others} for name in names.split()}


_OPEN_MPI = "basic_linear nonoverlapping recursive_doubling ring segmented_ring rabenseifner"
_MPICH = _mpich(
    "smp recursive_doubling recursive_multiplying reduce_scatter_allgather tree recexch ring "
    "k_reduce_scatter_allgather"
)

#: All that some release of the flavour has. `algorithms_of` tells which an installed one has.
ALGORITHMS: dict[Flavor, dict[str, Variables]] = {
    "openmpi": {name: _open_mpi(number) for number, name in enumerate(_OPEN_MPI.split(), 1)},
    "mpich": _MPICH,
    "mvapich": _MPICH,
    "mvapich-plus": {
        **_MPICH,
        "osu_gpu_direct": {_MPICH_CHOICE: "osu_gpu_direct", _COMPOSITION: "2"},
        "osu_gpu_rsa": {_MPICH_CHOICE: "osu_gpu_rsa", _COMPOSITION: "8"},
    },
    "cray": {
        name: {_MPICH_CHOICE: name, "MPICH_COLL_OPT_OFF": "MPI_Allreduce"}
        for name in ("recursive_doubling", "reduce_scatter_allgather")
    },
    "intel": {
        name: {"I_MPI_ADJUST_ALLREDUCE": number}
        for name, number in (("recursive_doubling", "1"), ("rabenseifner", "2"), ("ring", "8"))
    },
}
_SHORT_NAMES = {"recursive": "recursive_doubling"}


def algorithms_of(mpi: Mpi) -> dict[str, Variables]:
    """Those that this library has. The MPICH family aborts on a name that it lacks."""
    known = ALGORITHMS[mpi.flavor]
    if mpi.flavor not in ("mpich", "mvapich", "mvapich-plus"):
        return known
    with (
        Path(mpi.library).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        # The library carries the variable's description, which lists its values.
        listed = b" ".join(re.findall(rb"Variable to select allreduce algorithm[^\0]*", data))
        return {
            name: variables
            for name, variables in known.items()
            if re.search(rb"%b +- " % name.encode(), listed)
            or (name.startswith("osu_") and data.find(name.encode()) >= 0)
        }


def selecting_variables(flavor: Flavor) -> set[str]:
    """Every variable that has a say in the choice."""
    names = {name for variables in ALGORITHMS[flavor].values() for name in variables}
    return names | ({_COMPOSITION} if _MPICH_CHOICE in names else set())


def select_algorithm(name: str, flavor: Flavor, mpi: Mpi | None) -> Variables:
    """The name `mpi` leaves the choice to the library."""
    if name == "mpi":
        return {}
    offered = algorithms_of(mpi) if mpi else ALGORITHMS[flavor]
    if variables := offered.get(_SHORT_NAMES.get(name, name)):
        return variables
    raise InputError(
        f"--algorithm {name}: this MPI ({flavor}) has no such allreduce.",
        fix=f"Use one of {', '.join(['auto', 'mpi', *offered])}.",
    )
