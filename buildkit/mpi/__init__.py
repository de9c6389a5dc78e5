"""The MPI families. All that differs between them is behind `MpiFamily`."""

from __future__ import annotations

from buildkit.mpi.base import MpiFamily
from buildkit.mpi.cray import CrayMpich
from buildkit.mpi.intel import IntelMpi
from buildkit.mpi.mpich import Mpich
from buildkit.mpi.mvapich import Mvapich
from buildkit.mpi.mvapich_plus import MvapichPlus
from buildkit.mpi.openmpi import OpenMpi

#: By the manifest's `mpi.flavor`. Detection takes the first that matches, so MPICH comes after
#: its descendants.
FAMILIES: dict[str, MpiFamily] = {
    family.name: family
    for family in (OpenMpi(), CrayMpich(), MvapichPlus(), Mvapich(), IntelMpi(), Mpich())
}
