"""Which MPI a library, a launcher or a module belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath

from buildkit.lock.lockfile import LockFile
from buildkit.mpi import FAMILIES
from buildkit.site.publishing import Module
from buildkit.support.bundle import Bundle
from buildkit.support.job_script import ScriptLaunch

#: A part of an MPI module's name. One such as `pytorch-mpi` or `hdf5-openmpi` only uses an MPI.
_MPI_MODULE = re.compile(
    r"((cray|intel|oneapi|nvhpc|nvidia|spectrum|hpe|parastation|amd|aocc|gcc|gnu|cuda|rocm)[_-])*"
    r"((open|i|intel|o|ps)?mpi(ch)?|mvapich|hpcx)\d*([_.-].*)?",
    re.I,
)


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
    return (name, family) if (family := family_of(name)) else None


def shadows_builds_launcher(bundle: Bundle) -> bool:
    """Whether a folder that the user put on PATH supplies mpirun, in place of the build's MPI."""
    tool, lock = bundle.contents.tools.get("mpirun"), bundle.lock
    if not (tool and lock):
        return False
    # The system's own mpirun is simply what is left when an MPI has its launcher by another name.
    expected = (f"{lock.toolchain.mpi.home}/bin", "/usr/bin", "/bin")
    return str(PurePath(tool.path).parent) not in expected


def without_own_module(names: Sequence[str], bundle: Bundle) -> list[str]:
    """Drops the module that buildkit wrote for the bundle's site. `names` may start with a verb."""
    attempt = bundle.contents.attempt
    own = attempt.module if attempt and attempt.module else Module().name
    return [name for name in names if name.removeprefix("load ").partition("/")[0] != own]


def built_modules(lock: LockFile | None) -> list[str] | None:
    """None if it is not known."""
    return list(filter(None, lock.variables.get("LOADEDMODULES", "").split(":"))) if lock else None


def mpi_modules(names: Sequence[str], apart_from: Sequence[str] | None) -> list[str]:
    """Those that bring an MPI. `openmpi` is taken to mean the `openmpi/5.0` in `apart_from`."""
    return [
        name
        for name in dict.fromkeys(names)
        if " " not in name
        and any(map(_MPI_MODULE.fullmatch, name.split("/")))
        and "torch" not in name.lower()
        and not any(f"{other}/".startswith(f"{name}/") for other in apart_from or ())
    ]
