"""Which launcher a site has, and what it needs to start this MPI's ranks."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from buildkit.errors import CommandError, PreflightError
from buildkit.launch.launchers import Kind, Launcher
from buildkit.machine.environment import Environment
from buildkit.mpi.base import MpiFamily
from buildkit.mpi.detection import FoundMpi
from buildkit.site.model import Launch

_PALS_FOLDER = re.compile(r"/cray/(pe/)?pals/")


def find_launcher(launch: Launch, mpi: FoundMpi, environment: Environment) -> Launcher:
    path = _locate(launch.launcher, mpi, environment)
    kind = _kind_by_name(path, mpi.family) or _kind_by_version(path, mpi, environment)
    own = _srun_args(path, launch, mpi, environment) if kind == "srun" else []
    return Launcher(path, kind, (*own, *_own_args(kind, mpi.family), *launch.args))


def presumed_launcher(launch: Launch, family: MpiFamily, home: str | None) -> Launcher:
    """What `find_launcher` would give, for a machine that has no MPI to ask."""
    is_own = launch.launcher in ("mpirun", "mpiexec") and family.launcher != "pals" and home
    path = f"{home}/bin/{launch.launcher}" if is_own else launch.launcher
    kind = _kind_by_name(path, family) or family.launcher
    return Launcher(path, kind, (*_own_args(kind, family), *launch.args))


def _locate(name: str, mpi: FoundMpi, environment: Environment) -> str:
    if name not in ("mpirun", "mpiexec") or mpi.family.launcher == "pals":
        return environment.require(name, "launch.launcher")
    # Ignore PATH: another MPI's launcher would start every process as rank 0 of 1.
    wrapper = Path(mpi.c.path)
    suffix = wrapper.name.removeprefix("mpicc") if wrapper.name.startswith("mpicc") else ""
    for folder in (wrapper.parent, Path(mpi.home, "bin")):
        for candidate in (name + suffix, "mpiexec" + suffix, "mpirun" + suffix):
            if os.access(folder / candidate, os.X_OK):
                return str(folder / candidate)
    raise PreflightError(
        f"The MPI in {mpi.home} has no {name}.",
        fix="If this MPI was built for Slurm, set launch.launcher to srun. Otherwise set "
        "launch.launcher to the full path of its launcher.",
    )


def _kind_by_name(path: str, family: MpiFamily) -> Kind | None:
    kinds: dict[str, Kind] = {"srun": "srun", "ibrun": "ibrun"}
    is_pals = family.launcher == "pals" or _PALS_FOLDER.search(path)  # PALS starts other MPIs too.
    return kinds.get(Path(path).name, "pals" if is_pals else None)


def _kind_by_version(path: str, mpi: FoundMpi, environment: Environment) -> Kind:
    output = environment.runner().capture([path, "--version"], timeout=20, check=False).output
    if "HYDRA" in output:
        return "hydra"
    is_open_mpi = "Open MPI" in output or "OpenRTE" in output or mpi.family.launcher == "openmpi"
    return "openmpi" if is_open_mpi else "hydra"


def _own_args(kind: Kind, family: MpiFamily) -> Sequence[str]:
    return family.launcher_args if kind == family.launcher else ()


def _srun_args(path: str, launch: Launch, mpi: FoundMpi, environment: Environment) -> list[str]:
    # Under `srun --pty bash`, a new job step would wait for the shell's step to end.
    args = ["--overlap"] if "SLURM_STEP_ID" in environment.environ else []
    is_chosen = any(word.startswith("--mpi") for word in launch.args)
    if not is_chosen and _lacks_protocol(path, environment):
        args.append(f"--mpi={mpi.family.srun_protocol}")
    return args


def _lacks_protocol(srun: str, environment: Environment) -> bool:
    """Whether a plain srun would start every process as rank 0 of 1."""
    if "SLURM_MPI_TYPE" in environment.variables or "SLURM_JOB_ID" not in environment.environ:
        return False
    try:
        scontrol = Path(srun).with_name("scontrol")
        output = environment.runner().capture([scontrol, "show", "config"], timeout=20).stdout
    except CommandError:
        return False
    return re.search(r"^MpiDefault\s*= (none|\(null\))", output, re.MULTILINE) is not None
