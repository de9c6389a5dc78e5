"""From a manifest and flags to a launch that is ready to run."""

from __future__ import annotations

import contextlib
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from buildkit.errors import InputError, PreflightError
from buildkit.gpu import VENDORS
from buildkit.launch.checks import Report, check_hosts, core_layouts
from buildkit.launch.cores import CoreLayout, rankfile_text
from buildkit.launch.detection import find_launcher, presumed_launcher
from buildkit.launch.folder import LaunchFolder, launch_folder
from buildkit.launch.hosts import allocated_hosts
from buildkit.launch.images import in_container
from buildkit.launch.job import LaunchJob, describe_job
from buildkit.launch.launchers import Launcher
from buildkit.launch.options import LaunchOptions
from buildkit.launch.placement import Placement, place_ranks
from buildkit.launch.record import (
    RECORD_FILE,
    LaunchRecord,
    describe_launch,
    make_log_dir,
    new_run_folder,
)
from buildkit.launch.runtime import Runtime, open_runtime
from buildkit.payload.node.hardware import visible_gpus
from buildkit.payload.node.probe import PORTS
from buildkit.payload.redactor import Redactor
from buildkit.releases.leases import leased
from buildkit.schedulers.allocation import current_allocation, current_grant
from buildkit.site.manifest import Manifest
from buildkit.store.builds import Build

_TORCHRUN_PORT = 29500


@dataclass(frozen=True)
class StreamSettings:
    #: Whether the ranks send their output as frames. Otherwise each writes whole lines itself.
    framed: bool
    #: Whether a person may be waiting for a line that has no end, such as a debugger's prompt.
    prompts: bool
    stdin: int | None


@dataclass(frozen=True, kw_only=True)
class ReadyLaunch:
    """`Runner(ready.env).run(ready.argv)` starts it."""

    argv: list[str]
    env: dict[str, str]
    #: What every rank is given on top of the user's variables.
    rank_env: dict[str, str]
    #: `argv` and `rank_env` without secrets, for a terminal or a job's output.
    shown_argv: list[str]
    shown_env: dict[str, str]
    placement: Placement
    #: The first host's hardware. None if it was not counted.
    core_layout: CoreLayout | None
    #: The texts of the host file and the rank file, by name.
    files: dict[str, str]
    folder: LaunchFolder
    build: Build | None
    #: Tells the user which Python environment the ranks run in.
    using: str
    #: Seconds that the ranks get to save after a stop signal.
    grace: int
    notes: list[str]
    streams: StreamSettings
    #: This launch's folder below --log-dir, and the record in it.
    logs: Path | None
    record: LaunchRecord | None

    @property
    def ranks(self) -> int:
        return len(self.placement.hosts)

    def status(self, launcher_status: int) -> int:
        """The exit status of the first rank that failed, or else the launcher's."""
        if failure := self.folder.first_failure():
            return failure.status
        if launcher_status == 0 and not self.folder.has_started():
            raise PreflightError(
                f"{self.argv[0]} exited with status 0, but started no rank.",
                fix="Check the options in --mpiarg and launch.args against the launcher's manual.",
            )
        return 128 - launcher_status if launcher_status < 0 else launcher_status


@contextlib.contextmanager
def prepare_launch(
    manifest: Manifest, environ: Mapping[str, str], options: LaunchOptions, program: Sequence[str]
) -> Iterator[ReadyLaunch]:
    """Checks the hosts and writes the launch's files, which last as long as the context."""
    if not program:
        raise InputError("No program was given.", fix="End the command with -- python train.py.")
    runtime = open_runtime(manifest, environ, options)
    launcher = _choose_launcher(runtime, options)
    placement = _place(runtime, launcher, options)
    if options.stdin is not None and options.stdin >= len(placement.hosts):
        raise InputError(
            f"--stdin {options.stdin}: there is no such rank.",
            fix=f"Give a rank from 0 to {len(placement.hosts) - 1}.",
        )
    if options.log_dir and not options.dry_run:
        make_log_dir(options.log_dir)
    with contextlib.ExitStack() as stack:
        if options.dry_run:
            folder = LaunchFolder(runtime.launch_folders[0] / "${LAUNCH}")
        else:
            if runtime.build:
                stack.enter_context(leased(runtime.build, environ))
            folder = stack.enter_context(launch_folder(runtime.launch_folders))
        job = describe_job(runtime, launcher, placement, folder, options)
        notes: list[str] = []
        if options.container:
            job = in_container(job, options.container, runtime, options, notes)
        argv = job.command(program)  # Rejects an overlong command before the hosts are probed.
        reports = check_hosts(job, runtime, options)
        layouts = core_layouts(reports, options)
        job = _with_rendezvous(job, reports, options)
        core_layout = layouts.get(placement.hosts[0])
        is_unbound = options.all_cores or launcher.binds
        files = {
            folder.hostfile.name: launcher.hostfile_text(placement),
            folder.rankfile.name: rankfile_text(placement, {} if is_unbound else layouts),
        }
        is_framed = options.foreground and len(placement.hosts) > 1
        streams = StreamSettings(
            framed=is_framed and launcher.passes_output_unchanged(job.launcher_env),
            prompts=options.stdin is not None or os.isatty(0) or os.isatty(1),
            stdin=options.stdin,
        )
        logs = record = None
        if options.log_dir and not options.dry_run:
            record = describe_launch(job, runtime, program)
            logs = new_run_folder(options.log_dir, record.job)
            record.save(logs / RECORD_FILE)
            if record.packages is None:
                notes.append(f"{RECORD_FILE} lists no packages: the ranks' Python cannot run here.")
        if not options.dry_run:
            gpus = len(core_layout.near) if core_layout else options.gpus or 0
            description = job.description(
                gpus=gpus,
                grace=runtime.site.launch.grace,
                logs=logs and str(logs),
                **asdict(streams),
            )
            for name, text in (files | {"job.json": description}).items():
                folder.write(name, text)
            notes += _notes(runtime, placement, core_layout)
        redactor = Redactor(job.inherited, job.variables)
        yield ReadyLaunch(
            argv=argv,
            env=job.launcher_env,
            rank_env=dict(job.variables),
            shown_argv=redactor.data(argv),
            shown_env=redactor.variables(job.variables),
            placement=placement,
            core_layout=core_layout,
            files=files,
            folder=folder,
            build=runtime.build,
            using=_python_in_use(runtime, job),
            grace=runtime.site.launch.grace,
            notes=notes,
            streams=streams,
            logs=logs,
            record=record,
        )


def _python_in_use(runtime: Runtime, job: LaunchJob) -> str:
    if job.container and not job.container.build:
        return f"the torch in {job.container.image}"
    return str(runtime.selection or "the build that will be current")


def _choose_launcher(runtime: Runtime, options: LaunchOptions) -> Launcher:
    launch, mpi = runtime.site.launch, runtime.mpi
    launch = launch.model_copy(update={"args": (*launch.args, *options.launcher_args)})
    presumed = presumed_launcher(launch, runtime.family, runtime.site.mpi.home)
    try:
        launcher = find_launcher(launch, mpi, runtime.environment) if mpi else presumed
    except PreflightError:
        if not options.dry_run:
            raise
        return presumed
    if launcher.kind != presumed.kind and {launcher.kind, presumed.kind} == {"openmpi", "hydra"}:
        raise PreflightError(
            f"{launcher.path} is not the launcher of the build's MPI ({runtime.family.name}). It "
            "would start every process as rank 0 of 1.",
            fix="Set launch.launcher to mpirun. buildkit then uses the mpirun of the build's MPI.",
        )
    return launcher


def _place(runtime: Runtime, launcher: Launcher, options: LaunchOptions) -> Placement:
    environ = runtime.environment.environ
    allocation = current_allocation(environ)
    if launcher.needs_allocation and not allocation and not options.dry_run:
        raise PreflightError(
            f"{launcher.path} needs an allocation, and this shell is not in one.",
            fix="Add --submit, or run this inside a job (sbatch, salloc, idev or qsub).",
        )
    allocated = allocated_hosts(allocation, environ) if allocation else []
    per_node = options.gpus or _gpus_per_node(runtime)
    placement = place_ranks(options, allocated, per_node, runtime.site.launch.rack_pattern)
    if launcher.needs_allocation and not allocation and not (options.hosts or options.hostfile):
        # There is no job yet, so assume that it will have exactly these hosts.
        placement = replace(placement, allocated=list(placement.counts))
    launcher.check_can_place(placement)
    return placement


def _gpus_per_node(runtime: Runtime) -> int:
    gpu, variables = runtime.site.gpu, runtime.environment.variables
    if runtime.vendor not in VENDORS:
        return gpu.per_node
    if granted := current_grant(variables).gpus:  # The job may have only a part of each node.
        return min(granted, gpu.per_node) if "per_node" in gpu.model_fields_set else granted
    if "per_node" in gpu.model_fields_set:
        return gpu.per_node
    return len(visible_gpus(runtime.vendor, variables)) or 1


def _with_rendezvous(
    job: LaunchJob, reports: Mapping[str, Report], options: LaunchOptions
) -> LaunchJob:
    first = job.placement.hosts[0]
    port = reports[first]["port"] if reports else random.choice(PORTS)
    port = _TORCHRUN_PORT if options.dry_run else port
    return replace(job, variables={"MASTER_ADDR": first, "MASTER_PORT": str(port), **job.variables})


def _notes(runtime: Runtime, placement: Placement, core_layout: CoreLayout | None) -> list[str]:
    notes = ["The ranks run as root."] if os.geteuid() == 0 else []
    if not core_layout:
        return [
            *notes,
            "The ranks are not bound to cores: with --skip-checks, binding needs --cores.",
        ]
    host, ranks = next(iter(placement.counts.items()))
    if ranks > len(core_layout.cores):
        notes.append(f"{host} has more ranks ({ranks}) than cores ({len(core_layout.cores)}).")
    if runtime.vendor in VENDORS and not core_layout.near:
        notes.append(f"The build is for GPUs, but no GPU is visible on {host}.")
    return notes
