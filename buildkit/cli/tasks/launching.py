"""`launch` and `container`."""

from __future__ import annotations

import atexit
import gc
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.context import Context
from invoke.exceptions import Exit

from buildkit.cli.command import command, open_site
from buildkit.cli.output import console, print_json
from buildkit.cli.tasks.jobs import arguments_in_the_job, submit_launch
from buildkit.errors import InputError, Interrupted
from buildkit.process import Runner, end_tagged, own_tag

if TYPE_CHECKING:
    from rich.console import Console

    from buildkit.launch.preparation import ReadyLaunch

_SHOWN_LINES = 16


@command(
    build="The build's id. Default: the active environment or build, else the current one.",
    nodes="Use this many of the hosts. Default: all.",
    per_node="Ranks on each host. Default: the list's count, else one for each GPU.",
    hosts="Hosts, such as a:2,b:2 or n[01-04]. Default: the job's, else this one.",
    hostfile="A file of hosts, in any MPI's syntax.",
    rankfile="Each rank's host and cores, in Open MPI's syntax.",
    gpus="GPUs in a node, in place of those counted.",
    sockets="Sockets in a node, in place of those counted.",
    cores="Cores in a socket, in place of those counted.",
    all_cores="Let every rank use all of its host's cores.",
    tcp="Use TCP between hosts, in place of the fast network.",
    mpiarg="Further arguments for the launcher, split as by a shell. Repeatable.",
    x="A variable for every rank, as NAME=VALUE or NAME. Repeatable.",
    algorithm="The allreduce: auto (the site's), ring, recursive, mpi (the MPI's own), or by name.",
    container="Run each rank in this Apptainer or Singularity image.",
    skip_checks="Do not check the hosts first.",
    submit="Run it as a job of the site's scheduler, on --nodes nodes, and follow its output.",
    time="With --submit: the job's time limit. Default: scheduler.run's.",
    partition="With --submit: the partition or queue. Default: scheduler.run's.",
    account="With --submit: the account to charge.",
    detach="With --submit: print the job's id, and return at once.",
    flags_file="Read further --set and -x values from this file. A submitted job uses it.",
    dry_run="Show the launch, and start nothing. Works anywhere.",
    verbose="Also show the ranks' variables, the host file and the rank file.",
    json_="With --dry-run: print one JSON document on stdout.",
)
def launch(
    _: Context,
    site: str = "",
    set_: Sequence[str] = (),
    build: str = "",
    nodes: str = "",
    per_node: str = "",
    hosts: str = "",
    hostfile: str = "",
    rankfile: str = "",
    gpus: str = "",
    sockets: str = "",
    cores: str = "",
    all_cores: bool = False,
    tcp: bool = False,
    mpiarg: Sequence[str] = (),
    x: Sequence[str] = (),
    algorithm: str = "auto",
    container: str = "",
    skip_checks: bool = False,
    submit: bool = False,
    time: str = "",
    account: str = "",
    detach: bool = False,
    dry_run: bool = False,
    verbose: bool = False,
    json_: bool = False,
    partition: str = "",
    flags_file: str = "",
) -> None:
    """Run the program after `--` on MPI ranks, in the active or current build.

    Example: buildkit launch --site vista --nodes 4 -- python train.py --backend=mpi
    """
    # This process imports, plans and waits. Collecting, now and at exit, is a fifth of its time.
    gc.disable()
    atexit.register(gc.freeze)
    from buildkit.launch.options import LaunchOptions
    from buildkit.launch.preparation import prepare_launch
    from buildkit.launch.variables import parse_exports

    if json_ and not dry_run:
        raise InputError("The program has stdout, so --json needs --dry-run.", fix="Add it.")
    if flags_file:
        from buildkit.pipeline.jobs.launch_job import LaunchFlags

        stored = LaunchFlags.load(Path(flags_file))
        set_, x = [*stored.overrides, *set_], [*stored.exports, *x]
    options = LaunchOptions(
        build=build or None,
        nodes=parse_count(nodes, "--nodes"),
        per_node=parse_count(per_node, "--per-node"),
        hosts=hosts or None,
        hostfile=Path(hostfile) if hostfile else None,
        rankfile=Path(rankfile) if rankfile else None,
        gpus=parse_count(gpus, "--gpus", 1024),
        sockets=parse_count(sockets, "--sockets", 16),
        cores=parse_count(cores, "--cores", 512),
        all_cores=all_cores,
        tcp=tcp,
        launcher_args=_split(mpiarg),
        variables=parse_exports(x, os.environ),
        algorithm=algorithm.lower(),
        container=container or None,
        skip_checks=skip_checks,
        dry_run=dry_run,
    )
    if submit and not json_:
        from buildkit.pipeline.jobs.launch_job import LaunchFlags, Submission

        manifest = open_site(site, set_, account=account)
        flags = LaunchFlags(overrides=list(set_), exports=list(x))
        submission = Submission(arguments_in_the_job(), flags, time, partition)
        raise Exit(code=submit_launch(manifest, options, submission, detach=detach))
    if not submit and (time or partition or account or detach):
        raise InputError(
            "--time, --partition, --account and --detach are for a job.", fix="Add --submit."
        )
    program = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    try:
        with prepare_launch(open_site(site, set_), os.environ, options, program) as ready:
            if json_:
                _print_launch_json(ready)
            else:
                _show(ready, console(stderr=not dry_run), in_full=dry_run or verbose)
            status = 0 if dry_run else _run(ready)
    except Interrupted as stop:  # Unlike a build, it does not go on from here.
        end_tagged(own_tag())
        console(stderr=True).print(f"{stop}.")
        status = stop.exit_code
    raise Exit(code=status)


def parse_count(text: str, flag: str, most: int = 100_000) -> int | None:
    if text and not (re.fullmatch(r"[0-9]{1,9}", text) and 1 <= int(text) <= most):
        raise InputError(f"{flag} {text} will not do.", fix=f"Write a number from 1 to {most}.")
    return int(text) if text else None


def _split(mpiargs: Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(word for text in mpiargs for word in shlex.split(text))
    except ValueError as error:
        raise InputError(f"--mpiarg: {error}.", fix="Quote it as for a shell.") from None


def _run(ready: ReadyLaunch) -> int:
    from buildkit.launch.signals import SignalRelay
    from buildkit.schedulers import batch_system
    from buildkit.schedulers.allocation import current_allocation

    runner = Runner(ready.env)
    relay = SignalRelay(ready.folder, ready.ranks, ready.grace, console(stderr=True).print)
    with relay.installed():
        if job := current_allocation(os.environ):
            relay.stop_before_limit(
                lambda: batch_system(job.scheduler, runner).seconds_left(job.job)
            )
        launcher_status = runner.attach(ready.argv)
    status = ready.status(launcher_status)
    if failure := ready.folder.first_failure():
        rank = "A rank" if failure.rank is None else f"Rank {failure.rank}"
        console(stderr=True).print(f"{rank} on {failure.host} failed first, with status {status}.")
    return status


def _print_launch_json(ready: ReadyLaunch) -> None:
    from buildkit.launch.variables import PER_RANK

    print_json(
        {
            "argv": ready.shown_argv,
            "env": ready.shown_env,
            "per_rank": PER_RANK,
            "ranks": ready.ranks,
            "hosts": ready.placement.counts,
            "hostfile": ready.files[ready.folder.hostfile.name],
            "rankfile": ready.files[ready.folder.rankfile.name],
        }
    )


def _show(ready: ReadyLaunch, out: Console, *, in_full: bool) -> None:
    from buildkit.launch.hosts import name_some

    def show(text: str, style: str | None = None) -> None:
        out.print(text.encode(errors="replace").decode(), style=style)

    hardware = f" ({ready.core_layout})" if ready.core_layout else ""
    ranks = f"{ready.ranks:,} rank{'s' * (ready.ranks != 1)}"
    show(f"{ranks} on {name_some(ready.placement.counts)}{hardware}", "bold")
    show(f"Using {ready.using}.")
    for note in ready.notes:
        show(f"note: {note}", "yellow")
    if in_full:
        variables = [f"{name}={shlex.quote(value)}" for name, value in ready.shown_env.items()]
        show(
            "\n  ".join(["Every rank gets its RANK, LOCAL_RANK, LOCAL_WORLD_SIZE and:", *variables])
        )
        for name, text in ready.files.items():
            lines = [line.rstrip() for line in text.splitlines()]
            more = [f"and {len(lines) - _SHOWN_LINES:,} more"] if lines[_SHOWN_LINES:] else []
            show("\n  ".join([f"{ready.folder.path / name}:", *lines[:_SHOWN_LINES], *more]))
    show(f"$ {shlex.join(ready.shown_argv)}")


@command(
    build="The build's id. Default: the current one.",
    base="An image that has this system's libraries. Default: this system's, plus packages.",
    output="Write the file here, but never over one written or edited by hand. Default: stdout.",
)
def container(
    _: Context,
    site: str = "",
    set_: Sequence[str] = (),
    build: str = "",
    base: str = "",
    output: str = "",
) -> None:
    """Write an Apptainer definition file for an image that holds a build.

    Example: buildkit container --site vista --output torch.def
    """
    from buildkit.launch.definition import definition_for, write_definition
    from buildkit.store.builds import Builds
    from buildkit.store.site_lookup import locate_site

    layout = locate_site(open_site(site, set_), os.environ)[1]
    text = definition_for(Builds(layout).chosen(build), base or None)
    if not output:
        print(text, end="")
        return
    write_definition(Path(output), text)
    image = Path(output).with_suffix(".sif")
    console().print(f"Next: {shlex.join(['apptainer', 'build', str(image), output])}")
