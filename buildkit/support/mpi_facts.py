"""Which MPI a library, a launcher or a module belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath

from buildkit.lock.lockfile import LockFile
from buildkit.mpi import FAMILIES
from buildkit.support.bundle import Bundle
from buildkit.support.job_script import ScriptLaunch

_MPI_MODULE = re.compile(r"(^|[/_-])(open|i|intel|o)?mpi(ch\d*)?\d*($|[/_-])|mvapich|hpcx", re.I)


def family_of(name: str) -> str | None:
    """`Open MPI` or `MPICH`. A launcher starts only the programs of its own lineage."""
    for family in FAMILIES.values():
        if family.name_pattern and re.search(family.name_pattern, name, re.I):
            return family.lineage
    return None


def mpi_family(bundle: Bundle) -> str | None:
    """Of the MPI that the bundle's torch uses."""
    torch = bundle.contents.torch
    if bundle.lock:
        return family_of(bundle.lock.toolchain.mpi.flavor)
    return family_of(torch.libmpi.name) if torch and torch.libmpi else None


def launcher_in_use(bundle: Bundle, launch: ScriptLaunch | None) -> tuple[str, str] | None:
    """The path and the family of the mpirun that the user's job gets."""
    name = launch.launcher if launch else "mpirun"
    if not name:
        return None
    if tool := bundle.contents.tools.get(name):
        family = family_of(tool.version) if name in ("mpirun", "mpiexec") else None
        return (tool.path, family) if family else None
    family = family_of(PurePath(name).name) if "/" not in name else family_of(name)
    return (name, family) if family else None


def built_modules(lock: LockFile | None) -> list[str] | None:
    """None if it is not known."""
    return list(filter(None, lock.variables.get("LOADEDMODULES", "").split(":"))) if lock else None


def mpi_modules(names: Sequence[str], apart_from: Sequence[str] | None) -> list[str]:
    """Those that bring an MPI. `openmpi` is taken to mean the `openmpi/5.0` in `apart_from`."""
    return [
        name
        for name in dict.fromkeys(names)
        if " " not in name
        and _MPI_MODULE.search(name)
        and not any(f"{other}/".startswith(f"{name}/") for other in apart_from or ())
    ]
