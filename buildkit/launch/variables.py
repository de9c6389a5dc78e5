"""What every rank is given, beyond the build's own paths and the site's tuning."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from buildkit.errors import InputError
from buildkit.machine.environment import is_pass_through
from buildkit.schedulers import SCHEDULERS
from buildkit.site.model import Launch
from buildkit.site.variables import NAME

#: Set on the node, since they differ by rank.
PER_RANK = ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
#: `--tcp` sets these beside the MPI's own variables.
NCCL_OVER_TCP = {"NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket"}
#: Moved out of the home folder, where thousands of ranks would contend for a lock.
CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "MIOPEN_USER_DB_PATH": "miopen",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
}
#: Variables left over from an enclosing launch, or meant for another Python.
STALE = re.compile(
    r"PMIX?_(RANK|SIZE|ID|FD|PORT|JOBID|NAMESPACE|SERVER_\w+)|(OMPI|MV2|MVP)_COMM_WORLD_\w+"
    r"|MPI_LOCAL\w+|PYTHONHOME|SLURM_(CPU_BIND\w*|DISTRIBUTION|HOSTFILE)"
)
#: Variables that are valid only on this host or in this shell.
_LOCAL = re.compile(
    "".join(f"{system.variable_prefix}_.*|" for system in SCHEDULERS.values())
    + r"(PALS|SLINGSHOT|SSH|XDG_SESSION|BASH_FUNC)_.*|HOST(NAME)?|DISPLAY|KRB5CCNAME"
    r"|XDG_RUNTIME_DIR|_|SHLVL|OLDPWD|BUILDKIT_CHILD_OF"
)
#: In a job, the scheduler sets these for each node.
_SET_BY_SCHEDULER = re.compile(r"TMPDIR|\w+_VISIBLE_DEVICES")
#: A launcher sets these for each rank, from its own flags and findings.
_SET_BY_LAUNCHER = re.compile(r"(OMPI|OPAL|ORTE|PRTE|PMIX?|HYDRA|HYDI|I_MPI|MPIR_CVAR_CH3)_\w+")


def parse_exports(exports: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Parses the -x flags. Each is NAME=VALUE, or the NAME of one of the user's variables."""
    variables = {}
    for export in exports:
        name, equals, value = export.partition("=")
        if not re.fullmatch(NAME, name):
            raise InputError(f"-x {export}: not a variable name.", fix="Use NAME or NAME=VALUE.")
        if not equals and name not in environ:
            raise InputError(f"-x {name}: {name} is not set.", fix=f"Write -x {name}=VALUE.")
        if name in (*PER_RANK, "WORLD_SIZE"):
            raise InputError(f"-x {name}: buildkit sets it for each rank.", fix="Leave it out.")
        variables[name] = value if equals else environ[name]
    return variables


def needed_by_ranks(names: Iterable[str], launch: Launch) -> list[str]:
    """The variables that a proof's launcher must export. Other hosts set the rest themselves."""
    return [name for name in names if name in launch.env or not is_pass_through(name)]


def for_other_hosts(environ: Mapping[str, str], *, in_job: bool) -> dict[str, str]:
    return {
        name: value
        for name, value in environ.items()
        if not _LOCAL.fullmatch(name) and not (in_job and _SET_BY_SCHEDULER.fullmatch(name))
    }


def over_ssh(environ: Mapping[str, str], launcher_args: Iterable[str]) -> dict[str, str]:
    """Returns the variables that must override those of an ssh login on another host."""
    named = {name for word in launcher_args for name in re.findall(NAME, word)}
    return {
        name: value
        for name, value in environ.items()
        if name not in named and not _SET_BY_LAUNCHER.fullmatch(name)
    }
