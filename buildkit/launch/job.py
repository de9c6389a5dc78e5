"""A fully resolved launch: its command, its variables and the files that its ranks read."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.gpu import VENDORS
from buildkit.launch.algorithms import select_algorithm
from buildkit.launch.containers import Container, forced_names
from buildkit.launch.folder import LaunchFolder, check_fits, encode
from buildkit.launch.launchers import Launcher, RankRequest
from buildkit.launch.options import LaunchOptions
from buildkit.launch.placement import Placement
from buildkit.launch.runtime import Runtime
from buildkit.launch.variables import CACHES, NCCL_OVER_TCP, STALE, for_other_hosts, over_ssh
from buildkit.machine.environment import join_paths
from buildkit.payload.redactor import Redactor
from buildkit.toolchain.build_variables import SEARCH_PATHS, overlay

#: The variables that a rank's Python needs to start. It reads the rest from the launch folder.
_TO_START = ("PATH", "LD_LIBRARY_PATH")
_IBRUN_NEEDS = (*_TO_START, "SLURM_JWT")


@dataclass(frozen=True, kw_only=True)
class LaunchJob:
    launcher: Launcher
    placement: Placement
    folder: LaunchFolder
    #: Runs the rank's wrapper and the probe.
    python: str
    cwd: Path
    #: The user's variables and the modules'.
    inherited: Mapping[str, str]
    #: The variables that the launch sets.
    variables: Mapping[str, str]
    #: Names that no rank may have.
    removed: Sequence[str]
    #: On each node's own disk.
    cache: Path
    container: Container | None = None

    @property
    def _request(self) -> RankRequest:
        placement = self.placement
        hosts = list(placement.counts)
        is_whole_job = placement.per_node and hosts == placement.allocated
        needs_hostfile = not (is_whole_job and self.launcher.kind == "srun")
        known = {*self.inherited, *self.variables}
        return RankRequest(
            ranks=len(placement.hosts),
            nodes=len(hosts),
            per_node=placement.per_node,
            hostfile=self.folder.hostfile if needs_hostfile else None,
            lists_ranks=self.launcher.lists_ranks(placement),
            keeps_job_order=placement.keeps_job_order,
            exported=tuple(name for name in _TO_START if name in known),
        )

    @property
    def launcher_command(self) -> list[str]:
        return self.launcher.command(self._request)

    @property
    def launcher_env(self) -> dict[str, str]:
        env = {**self.inherited, **self.variables}
        if self.launcher.kind == "ibrun":
            # ibrun may call mpirun_rsh, which puts its whole environment on ssh's command line. So
            # secrets are left out here, and the ranks read them from the launch folder.
            shown = Redactor(env).variables(env)
            env = {n: value for n, value in env.items() if shown[n] == value or n in _IBRUN_NEEDS}
        env |= self.launcher.variables(self._request, env)
        return {name: value for name, value in env.items() if name not in self.removed}

    def command(self, program: Sequence[str]) -> list[str]:
        words = [*(self.container.command() if self.container else ()), *program]
        wrapper = self.folder.command(self.python, "rank")
        argv = [*self.launcher_command, *wrapper, *map(encode, words)]
        check_fits(argv)
        return argv

    def description(self, **more: object) -> str:
        """Returns the launch as JSON, for the helper programs that run on each host."""
        in_job = bool(self.placement.allocated)
        inherited = for_other_hosts(self.inherited, in_job=in_job)
        # A scheduler exports the user's variables itself, and its prolog may change them.
        winning = {} if in_job else over_ssh(inherited, self.launcher.args)
        caches = [value for value in self.variables.values() if value.startswith(f"{self.cache}/")]
        return json.dumps(
            {
                "kind": self.launcher.kind,
                "ranks": len(self.placement.hosts),
                "cwd": str(self.cwd),
                "inherited": inherited,
                "variables": {**winning, **self.variables},
                "removed": self.removed,
                "cache": str(self.cache),
                "caches": caches,
                "container": self.container and self.container.prefix,
                "forced": forced_names(self.variables),
                **more,
            }
        )


def describe_job(
    runtime: Runtime,
    launcher: Launcher,
    placement: Placement,
    folder: LaunchFolder,
    options: LaunchOptions,
) -> LaunchJob:
    """In rising priority: defaults, the user's variables, the site's tuning, flags, and -x."""
    environment, family = runtime.environment, runtime.family
    # Keep the build's folders first, even with the usual `-x PATH -x LD_LIBRARY_PATH`.
    paths = {name: value for name, value in options.variables.items() if name in SEARCH_PATHS}
    exports = {name: value for name, value in options.variables.items() if name not in paths}
    inherited = overlay({**environment.environ, **paths}, dict(environment.from_modules))
    inherited = {name: value for name, value in inherited.items() if not STALE.fullmatch(name)}
    cache = Path(runtime.site.launch.cache, f"buildkit-{os.getuid()}")
    defaults = {name: str(cache / runtime.prefix.name / leaf) for name, leaf in CACHES.items()}
    defaults |= family.no_binding
    defaults["PYTHONUNBUFFERED"] = "1"  # As under torchrun. A killed rank would lose its buffer.
    # Otherwise the backend aborts the job 5 s after one rank exits, while the others still save.
    # Other failures are not delayed, because a rank's watcher ends the job for them.
    exit_wait = min(runtime.site.launch.grace + 5, 9_999_999)  # The backend takes seven digits.
    defaults["TORCH_MPI_EXIT_WAIT"] = str(exit_wait)
    variables = {name: inherited.get(name, value) for name, value in defaults.items()}
    activated = overlay(inherited, runtime.variables)
    variables |= {name: activated[name] for name in [*runtime.variables, *paths]}
    tcp = family.tcp_variables(VENDORS.get(runtime.vendor))
    chosen = {**NCCL_OVER_TCP, **tcp} if options.tcp else {}
    displaced = family.algorithm_variables if options.algorithm != "auto" else set()
    if displaced:
        chosen |= select_algorithm(options.algorithm, family, runtime.mpi)
    variables = {name: value for name, value in variables.items() if name not in displaced}
    variables |= chosen | exports | {"WORLD_SIZE": str(len(placement.hosts))}
    python_path = variables.get("PYTHONPATH") or join_paths(
        inherited.get("PYTHONPATH"), environment.environ.get("PYTHONPATH")
    )
    variables["PYTHONPATH"] = join_paths(folder.exit_hook, python_path)
    return LaunchJob(
        launcher=launcher,
        placement=placement,
        folder=folder,
        python=runtime.python,
        cwd=options.cwd or Path.cwd(),
        inherited=inherited,
        variables=variables,
        removed=sorted({"PYTHONHOME", *displaced} - set(variables)),
        cache=cache,
    )
