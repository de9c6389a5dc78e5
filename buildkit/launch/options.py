"""The options of a launch. By default it uses all the job's nodes, with a rank for each GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    #: A build's id. Default: the active one, else the current one.
    build: str | None = None
    #: True for the tool's own programs, which must not depend on the user's environment.
    ignores_active: bool = False
    nodes: int | None = None
    #: Ranks on each host, whatever the host list says.
    per_node: int | None = None
    #: Such as `a:2,b:2` or `n[01-04]`.
    hosts: str | None = None
    hostfile: Path | None = None
    rankfile: Path | None = None
    #: These override the detected GPUs per node, sockets per node and cores per socket.
    gpus: int | None = None
    sockets: int | None = None
    cores: int | None = None
    all_cores: bool = False
    tcp: bool = False
    #: Further arguments for the launcher.
    launcher_args: tuple[str, ...] = ()
    #: For every rank. They win over the site's tuning.
    variables: Mapping[str, str] = field(default_factory=dict)
    algorithm: str = "auto"
    container: str | None = None
    #: Where the ranks start. Default: the current folder.
    cwd: Path | None = None
    skip_checks: bool = False
    #: Gets a new folder with a log for each rank and the launch's record.
    log_dir: Path | None = None
    #: The rank that reads our input. Default: the launcher's choice, which is rank 0.
    stdin: int | None = None
    #: True if `ForegroundLaunch` will run it, which joins the ranks' output into whole lines.
    foreground: bool = False
    #: Starts nothing, writes nothing, and needs no build, job or MPI.
    dry_run: bool = False
