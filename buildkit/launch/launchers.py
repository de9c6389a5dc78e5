"""The command line and the host file that each kind of launcher needs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from buildkit.errors import InputError
from buildkit.launch.hosts import is_this_host
from buildkit.launch.placement import Placement
from buildkit.schedulers.allocation import Allocation

Kind = Literal["openmpi", "hydra", "srun", "ibrun", "pals"]
#: Slurm 23.11 and later put srun options in these, and Hydra passes them on even to ssh.
_FOR_SRUN = ("HYDRA_LAUNCHER_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS")
#: Options and variables that make a launcher label the ranks' output, or send it elsewhere.
_OUTPUT_OPTION = re.compile(
    r"--?([loe]|label|error|\w*-?output\S*|prepend-\w+|(out|err)file\S*|merge-\S+|xml\S*|xterm)"
    r"|-[oe]\S*[/.%]\S*|\w+_output\w*"
)
_OUTPUT_VARIABLE = re.compile(
    r"(SLURM|SRUN)_(LABEL\w*|STD(OUT|ERR)MODE|OUTPUT|ERROR)|MPIEXEC_PREFIX_\w+"
    r"|(OMPI|PRTE)_MCA_\w*(_output\w*|stderr_to_stdout)"
)


@dataclass(frozen=True)
class RankRequest:
    """What a launcher is asked for."""

    ranks: int
    nodes: int
    #: None unless the hosts take equal blocks of ranks.
    per_node: int | None
    #: Holds `Launcher.hostfile_text`. Without it, the launcher chooses among the job's hosts.
    hostfile: Path | None = None
    lists_ranks: bool = False
    keeps_job_order: bool = True
    #: Names in the launcher's environment that must reach other hosts.
    exported: tuple[str, ...] = ()


@dataclass(frozen=True)
class Launcher:
    path: str
    kind: Kind
    args: tuple[str, ...] = ()

    @property
    def needs_allocation(self) -> bool:
        return self.kind in ("srun", "ibrun", "pals")

    @property
    def binds(self) -> bool:
        """Whether the site's or the user's arguments choose the cores."""
        # Open MPI's `--map-by slot:PE=4` binds too, and version 5 refuses `--bind-to none` with it.
        maps_cores = any(":pe=" in word.lower() for word in self.args)
        return maps_cores or self._has_flag("bind-to", "cpu-bind", "cpu_bind")

    def passes_output_unchanged(self, environ: Mapping[str, str]) -> bool:
        """Whether the ranks' stderr is known to come out of the launcher's as it went in."""
        names = (word.partition("=")[0] for word in self.args)
        return (
            self.kind in ("openmpi", "hydra", "srun")
            and not any(map(_OUTPUT_OPTION.fullmatch, names))
            and not any(map(_OUTPUT_VARIABLE.fullmatch, environ))
        )

    def two_ranks(self, allocation: Allocation | None, variables: Iterable[str]) -> list[str]:
        """Returns the launcher command for two ranks, on two nodes if the job has them.

        `variables` names the variables that the launcher must export to the ranks.
        """
        nodes = 2 if allocation and allocation.nodes > 1 else 1
        request = RankRequest(2, nodes, 2 // nodes, exported=tuple(variables))
        settings = [f"{name}={value}" for name, value in self.variables(request, {}).items()]
        return [*(["env", *settings] if settings else []), *self.command(request)]

    def command(self, request: RankRequest) -> list[str]:
        """Returns the command up to the program. Ranks are not bound unless `args` binds them."""
        options = {
            "openmpi": self._open_mpi,
            "hydra": self._hydra,
            "srun": self._srun,
            "ibrun": self._ibrun,
            "pals": self._pals,
        }[self.kind](request)
        return [self.path, *map(str, options), *self.args]

    def variables(self, request: RankRequest, environ: Mapping[str, str]) -> dict[str, str]:
        """Changes to the launcher's environment, for the settings that it has no flag for."""
        if self.kind == "ibrun":
            return {"IBRUN_TASKS_PER_NODE": str(request.per_node)}
        if self.kind == "hydra" and "ssh" in self.command(request):
            return {
                name: environ[name].replace("--external-launcher", "").strip()
                for name in _FOR_SRUN
                if name in environ
            }
        return {}

    def lists_ranks(self, placement: Placement) -> bool:
        """Whether the launcher follows this placement only if the host file lists every rank."""
        if self.kind == "srun":
            return not (placement.per_node and placement.keeps_job_order)
        # Open MPI 4 otherwise puts its own host first, and uses the job's host order and slots.
        return self.kind == "openmpi" and (
            bool(placement.allocated)
            or not placement.is_in_blocks
            or any(map(is_this_host, list(placement.counts)[1:]))
        )

    def hostfile_text(self, placement: Placement) -> str:
        if self.lists_ranks(placement):
            return "".join(f"{host}\n" for host in placement.hosts)
        line = {"hydra": "{}:{}\n", "openmpi": "{} slots={}\n"}.get(self.kind, "{}\n")
        return "".join(line.format(*pair) for pair in placement.counts.items())

    def check_can_place(self, placement: Placement) -> None:
        hosts = list(placement.counts)
        is_head_of_job = not placement.allocated or hosts == placement.allocated[: len(hosts)]
        if self.kind == "hydra" and not placement.is_in_blocks:
            need = "consecutive ranks on each host"
        elif self.kind in ("pals", "ibrun") and not placement.per_node:
            need = "the same number of consecutive ranks on each host"
        elif self.kind == "ibrun" and not is_head_of_job:
            need = "the job's first hosts, in the job's order"
        else:
            return
        raise InputError(
            f"{self.path} cannot place the ranks that way. It needs {need}.",
            fix="Use --nodes and --per-node instead of a host list or rank file.",
        )

    def _has_flag(self, *flags: str) -> bool:
        return any(word.lstrip("-").partition("=")[0] in flags for word in self.args)

    def _open_mpi(self, request: RankRequest) -> list[object]:
        options: list[object] = ["-np", request.ranks]
        options += ["--hostfile", request.hostfile] if request.hostfile else []
        mapping = "node" if not request.hostfile else "seq" if request.lists_ranks else "slot"
        options += [] if self._has_flag("map-by") else ["--map-by", mapping]
        options += [] if self.binds else ["--bind-to", "none"]
        options += [] if self._has_flag("oversubscribe") else ["--oversubscribe"]
        options += ["--allow-run-as-root"] if os.geteuid() == 0 else []
        return options + [word for name in request.exported for word in ("-x", name)]

    def _hydra(self, request: RankRequest) -> list[object]:
        options: list[object] = ["-np", request.ranks]
        options += ["-ppn", request.per_node] if request.per_node else []
        # Intel's Hydra reads per-host counts only from a -machinefile.
        flag = "-hostfile" if request.per_node else "-machinefile"
        options += [flag, request.hostfile] if request.hostfile else []
        if not request.keeps_job_order and not self._has_flag("launcher", "bootstrap"):
            options += ["-launcher", "ssh"]  # Through srun, ranks would land in Slurm's order.
        return options

    def _srun(self, request: RankRequest) -> list[object]:
        options: list[object] = ["-n", request.ranks]
        if request.lists_ranks:
            options += ["--distribution=arbitrary"]
        else:
            options += ["-N", request.nodes, f"--ntasks-per-node={request.per_node}"]
            options += ["--distribution=block"]
        options += [f"--nodelist={request.hostfile}"] if request.hostfile else []
        options += [] if self.binds else ["--cpu-bind=none"]
        # A value in --export is cut at its first comma, so values travel in the environment.
        return [*options, "--kill-on-bad-exit", "--export=ALL"]

    def _ibrun(self, request: RankRequest) -> list[object]:
        return ["-n", request.ranks, "-o", 0]

    def _pals(self, request: RankRequest) -> list[object]:
        options: list[object] = ["-n", request.ranks, "--ppn", request.per_node]
        options += ["--hostfile", request.hostfile] if request.hostfile else []
        options += [] if self.binds else ["--cpu-bind", "none"]
        # A Python copied to the node's disk would no longer find its virtual environment.
        return [*options, "--no-transfer"]
