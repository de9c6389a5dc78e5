from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.exceptions import Exit

from buildkit.cli.command import command
from buildkit.cli.flags import absolute_path, open_site, parse_count, program_words, site_in_use
from buildkit.cli.render.output import console
from buildkit.errors import InputError, Interrupted
from buildkit.process import end_tagged, own_tag

if TYPE_CHECKING:
    from buildkit.launch.options import LaunchOptions
    from buildkit.pipeline.jobs.launch_job import LaunchSubmission
    from buildkit.site.manifest import Manifest


@command(
    build="The build's id. Default: the active environment or build, else the current one.",
    per_node="Ranks on each host. Default: the count in --hosts or --hostfile, else one for each "
    "GPU.",
    hosts="Hosts, such as a:2,b:2 or n[01-04]. Default: the job's hosts, else this host.",
    hostfile="A file of hosts, in any MPI's syntax.",
    rankfile="Each rank's host and cores, in Open MPI's syntax.",
    gpus="GPUs in each node. Default: detected.",
    sockets="CPU sockets in each node. Default: detected.",
    cores="Cores in each socket. Default: detected.",
    all_cores="Let every rank use all of its host's cores.",
    tcp="Use TCP between hosts instead of the fast network.",
    mpiarg="Further arguments for the launcher, split as by a shell. Repeatable.",
    x="A variable for every rank, as NAME=VALUE or NAME. Repeatable.",
    algorithm="The allreduce algorithm: auto (the site's setting), ring, recursive, mpi (the MPI's "
    "default), or the MPI's own name for one.",
    container="Run each rank in this Apptainer or Singularity image.",
    skip_checks="Do not check the hosts first.",
    log_dir="Keep a log for each rank, and a record of the launch, in a new subfolder of this "
    "folder.",
    stdin="Send standard input to this rank, as for a debugger. Default: rank 0.",
    requeue="Requeue the Slurm job when it reaches its time limit, at most this many times.",
    submit="Run it as a job on --nodes nodes, by default one, and follow its output.",
    time="With --submit: the job's time limit. Default: scheduler.run.time.",
    partition="With --submit: the partition or queue. Default: scheduler.run.partition.",
    account="With --submit: the account to charge.",
    detach="With --submit: print the job's id, and return at once.",
    flags_file="Read further --set and -x values from this file. A submitted job uses it.",
    dry_run="Show the launch, and start nothing. Works anywhere.",
    verbose="Also show the ranks' variables, the host file and the rank file.",
    json_="With --dry-run: print one JSON document on stdout.",
)
def launch(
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
    log_dir: str = "",
    stdin: str = "",
    requeue: str = "",
) -> None:
    """Run the program after `--` on MPI ranks, in the active or current build.

    Example: buildkit launch --site vista --nodes 4 -- python train.py --backend=mpi
    """
    from buildkit.cli.render.launch import print_launch, print_launch_json
    from buildkit.launch.execution import ForegroundLaunch
    from buildkit.launch.options import LaunchOptions
    from buildkit.launch.preparation import prepare_launch
    from buildkit.launch.variables import parse_exports

    if json_ and not dry_run:
        raise InputError(
            "--json needs --dry-run, because the program's own output goes to stdout.",
            fix="Add --dry-run.",
        )
    if stdin and (submit or not stdin.isdecimal()):
        raise InputError(
            "--stdin cannot be used with --submit, because a batch job has no input."
            if submit
            else f"--stdin takes a rank, got '{stdin}'.",
            fix="Give a rank's number, such as --stdin 2, in an interactive job or on your own "
            "hosts.",
        )
    requeues = parse_count(requeue, "--requeue", 1000) or 0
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
        launcher_args=_split_mpiargs(mpiarg),
        variables=parse_exports(x, os.environ),
        algorithm=algorithm.lower(),
        container=container or None,
        skip_checks=skip_checks,
        dry_run=dry_run,
        log_dir=absolute_path(log_dir) if log_dir else None,
        stdin=int(stdin) if stdin else None,
        foreground=True,
    )
    if submit and not json_:
        from buildkit.pipeline.jobs.launch_job import LaunchFlags, LaunchSubmission

        manifest = open_site(site or site_in_use(), set_, account=account)
        flags = LaunchFlags(overrides=list(set_), exports=list(x))
        submission = LaunchSubmission(_job_arguments(), flags, time, partition, requeues)
        raise Exit(code=_submit(manifest, options, submission, detach=detach))
    if not submit and (time or partition or account or detach):
        raise InputError(
            "--time, --partition, --account and --detach need --submit.", fix="Add --submit."
        )
    program, say = program_words(), console(stderr=True).print
    foreground = ForegroundLaunch(os.environ, say, 0 if dry_run else requeues)
    try:
        with prepare_launch(
            open_site(site or site_in_use(), set_), os.environ, options, program
        ) as ready:
            if json_:
                print_launch_json(ready)
            else:
                print_launch(ready, console(stderr=not dry_run), in_full=dry_run or verbose)
            status = 0 if dry_run else foreground.run(ready)
    except Interrupted as stop:  # There is no advice to print: a launch cannot be resumed.
        end_tagged(own_tag())
        say(f"{stop}.")
        status = stop.exit_code
    foreground.requeue_if_due()
    raise Exit(code=status)


def _split_mpiargs(mpiargs: Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(word for text in mpiargs for word in shlex.split(text))
    except ValueError as error:
        raise InputError(f"--mpiarg: {error}.", fix="Quote it as for a shell.") from None


def _submit(
    manifest: Manifest, options: LaunchOptions, submission: LaunchSubmission, *, detach: bool
) -> int:
    """Returns the program's status."""
    from buildkit.cli.render.progress import ConsoleReporter
    from buildkit.payload.redactor import Redactor
    from buildkit.pipeline.jobs.launch_job import prepare_job

    def show(chunk: bytes) -> None:
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()

    ready = prepare_job(manifest, os.environ, options, submission)
    if options.dry_run:
        show(os.fsencode(Redactor(os.environ, options.variables).text(ready.text)))
        return 0
    job_id, out = ready.submit(), console(stderr=True)
    out.print(f"Job {job_id} is submitted. Its output goes to {ready.shape.output}")
    if ready.selection and (ready.selection.is_explicit or not options.container):
        out.print(f"It will use {ready.selection}.")
    if detach:
        print(job_id)
        return 0
    return ready.follow(job_id, ConsoleReporter(out), show)


def _job_arguments() -> list[str]:
    """This command line, without the flags that the job does not need or gets in another way."""
    with_value = ("--site", "--time", "--account", "--partition", "--set", "--flags-file", "-x")
    words = iter(sys.argv[sys.argv.index("launch") + 1 :])
    kept: list[str] = []
    for word in words:
        flag, equals, _ = word.partition("=")
        if word == "--":
            return [*kept, word, *words]
        if flag in with_value and not equals:
            next(words)
        elif flag not in (*with_value, "--submit", "--detach", "--dry-run") and word[:2] != "-x":
            kept.append(word)
            if word == "--mpiarg":  # Its value may look like one of our flags.
                kept.append(next(words))
    raise InputError(
        "No program was given.",
        fix="End the command with `--` and the program, such as: -- python train.py",
    )
