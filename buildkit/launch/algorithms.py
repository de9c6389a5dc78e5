"""The variables that `--algorithm` stands for."""

from __future__ import annotations

from buildkit.errors import InputError
from buildkit.mpi.base import MpiFamily, Variables
from buildkit.mpi.detection import FoundMpi

_SHORT_NAMES = {"recursive": "recursive_doubling"}


def select_algorithm(name: str, family: MpiFamily, mpi: FoundMpi | None) -> Variables:
    """The name `mpi` leaves the choice to the library."""
    if name == "mpi":
        return {}
    offered = family.installed_algorithms(mpi) if mpi else family.algorithms
    if variables := offered.get(_SHORT_NAMES.get(name, name)):
        return variables
    raise InputError(
        f"--algorithm {name}: this MPI ({family.name}) has no such allreduce algorithm.",
        fix=f"Use one of {', '.join(['auto', 'mpi', *offered])}.",
    )
