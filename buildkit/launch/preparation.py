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
from buildkit.launch import variables as rank_variables
from buildkit.launch.algorithms import select_algorithm
from buildkit.launch.checks import HostCheck, Report
from buildkit.launch.containers import Container, find_container
from buildkit.launch.cores import CoreLayout
from buildkit.launch.detection import find_launcher, presumed_launcher
from buildkit.launch.folder import LaunchFolder, launch_folder
from buildkit.launch.hosts import allocated_hosts, is_this_host
from buildkit.launch.images import inspect_image, judge_mpi_inside
from buildkit.launch.job import LaunchJob
from buildkit.launch.launchers import Launcher
from buildkit.launch.options import LaunchOptions
from buildkit.launch.placement import Placement, place_ranks
from buildkit.launch.record import (
    RECORD_FILE,
    LaunchRecord,
    installed_packages,
    make_log_dir,
    new_run_folder,
)
from buildkit.launch.runtime import Runtime, open_runtime
from buildkit.machine.environment import join_paths
from buildkit.payload.node.hardware import visible_gpus
from buildkit.payload.node.probe import PORTS
from buildkit.payload.node.rank import StartError, make_private
from buildkit.payload.redactor import Redactor
from buildkit.process import Runner
from buildkit.releases.leases import leased
from buildkit.releases.selection import Selection, refuse_other_environment
from buildkit.schedulers.allocation import current_allocation, current_grant
from buildkit.site.manifest import Manifest
from buildkit.store.builds import Build
from buildkit.store.runs import now
from buildkit.toolchain.build_variables import SEARCH_PATHS, overlay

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
    redactor: Redactor
    streams: StreamSettings
    #: This launch's folder below --log-dir, and the record in it.
    logs: Path | None
    record: LaunchRecord | None

    @property
    def shown_argv(self) -> list[str]:
        """`argv` without secrets, for a terminal or a job's output."""
        return list(self.redactor.data(self.argv))

    @property
    def shown_env(self) -> dict[str, str]:
        """`rank_env` without secrets."""
        return self.redactor.variables(self.rank_env)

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
                fix="Check --mpiarg and launch.args against its manual.",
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
            fix=f"Name one from 0 to {len(placement.hosts) - 1}.",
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
        job = _describe_job(runtime, launcher, placement, folder, options)
        notes: list[str] = []
        if options.container:
            job = _in_container(job, options.container, runtime, options, notes)
        job.command(program)  # Rejects an overlong command before the hosts are probed.
        reports = _ask_hosts(job, runtime, options)
        layouts = _layouts(reports, options)
        job = _with_rendezvous(job, reports, options)
        core_layout = layouts.get(placement.hosts[0])
        is_unbound = options.all_cores or launcher.binds
        files = job.files({} if is_unbound else layouts)
        is_framed = options.foreground and len(placement.hosts) > 1
        streams = StreamSettings(
            framed=is_framed and launcher.passes_output_unchanged(job.launcher_env),
            prompts=options.stdin is not None or os.isatty(0) or os.isatty(1),
            stdin=options.stdin,
        )
        logs = record = None
        if options.log_dir and not options.dry_run:
            record = _record(job, runtime, program)
            logs = new_run_folder(options.log_dir, record.job)
            record.save(logs / RECORD_FILE)
            if record.packages is None:
                notes.append("The record lists no packages: the ranks' Python does not run here.")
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
        yield ReadyLaunch(
            argv=job.command(program),
            env=job.launcher_env,
            rank_env=dict(job.variables),
            placement=placement,
            core_layout=core_layout,
            files=files,
            folder=folder,
            build=runtime.build,
            using=_python_in_use(runtime, job),
            grace=runtime.site.launch.grace,
            notes=notes,
            redactor=Redactor(job.inherited, job.variables),
            streams=streams,
            logs=logs,
            record=record,
        )


def _record(job: LaunchJob, runtime: Runtime, program: Sequence[str]) -> LaunchRecord:
    container, redactor = job.container, Redactor(job.inherited, job.variables)
    selection = runtime.selection if not container or container.build else None
    allocation = current_allocation(runtime.environment.environ)
    if container:
        with contextlib.suppress(StartError, OSError):  # It is bound in, so it must exist.
            make_private(job.cache)
    python = [*(container.command() if container else ()), "python3"]
    return LaunchRecord(
        started=now(),
        command=redactor.data(list(program)),
        launcher=redactor.data(job.launcher_command),
        cwd=str(job.cwd),
        site=runtime.layout.site,
        build=selection.build.id if selection else None,
        prefix=str(selection.build.prefix) if selection else None,
        venv=str(selection.venv) if selection and selection.venv else None,
        container=container.image if container else None,
        packages=installed_packages(python, Runner(job.launcher_env, cwd=job.cwd)),
        variables=redactor.variables(dict(job.variables)),
        hosts=job.placement.counts,
        job=allocation.job if allocation else None,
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
            fix="Set launch.launcher to mpirun, which finds the MPI's own.",
        )
    return launcher


def _place(runtime: Runtime, launcher: Launcher, options: LaunchOptions) -> Placement:
    environ = runtime.environment.environ
    allocation = current_allocation(environ)
    if launcher.needs_allocation and not allocation and not options.dry_run:
        raise PreflightError(
            f"{launcher.path} needs an allocation, and this shell is not in one.",
            fix="Add --submit, or run this in a job from sbatch, salloc, idev or qsub.",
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


def _describe_job(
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
    inherited = rank_variables.without_stale(inherited)
    cache = rank_variables.cache_folder(runtime.site.launch.cache)
    defaults = rank_variables.cache_variables(cache / runtime.prefix.name)
    defaults |= family.no_binding
    defaults["PYTHONUNBUFFERED"] = "1"  # As under torchrun. A killed rank would lose its buffer.
    variables = {name: inherited.get(name, value) for name, value in defaults.items()}
    activated = overlay(inherited, runtime.variables)
    variables |= {name: activated[name] for name in [*runtime.variables, *paths]}
    tcp = family.tcp_variables(VENDORS.get(runtime.vendor))
    chosen = {**rank_variables.NCCL_OVER_TCP, **tcp} if options.tcp else {}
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


def _in_container(
    job: LaunchJob, image: str, runtime: Runtime, options: LaunchOptions, notes: list[str]
) -> LaunchJob:
    container = find_container(
        image,
        runtime.vendor,
        runtime.site.launch.binds,
        runtime.environment,
        dry_run=options.dry_run,
    ).binding([job.cwd, job.folder.path])
    chosen = runtime.selection
    if options.dry_run:
        container = container.with_build(chosen.build, chosen.venv) if chosen else container
    else:
        runner = Runner(job.launcher_env, cwd=job.cwd)
        container, inside = inspect_image(container, runtime.build, job.folder, runner)
        if chosen and chosen.is_explicit:
            container = _with_selection(container, chosen)
        elif chosen and container.build:
            refuse_other_environment(chosen, runtime.environment)
        if not inside:
            notes.append("The image's MPI was not tested: it needs a GPU driver, and none is here.")
        elif runtime.mpi and not options.skip_checks:
            notes += filter(None, [judge_mpi_inside(inside, runtime.mpi, container.image)])
    variables = {**job.variables, **container.variables(job.launcher_env, job.folder.exit_hook)}
    # The cache is bound only after the inspection, because it does not exist until ranks start.
    return replace(job, container=container.binding([job.cache]), variables=variables)


def _with_selection(container: Container, selection: Selection) -> Container:
    """Binds in the build that the user chose, and refuses an image whose torch would hide it."""
    torch, build = container.torch, selection.build
    if not container.build and torch and not Path(torch).is_relative_to(build.prefix):
        raise InputError(
            f"{container.image} has a torch of its own, which would run in place of {selection}.",
            fix="To use the image's torch, leave out --build and `unset VIRTUAL_ENV`. To use the "
            "build, take an image without torch, or make one with `container`.",
        )
    return container.with_build(build, selection.venv)


def _ask_hosts(job: LaunchJob, runtime: Runtime, options: LaunchOptions) -> dict[str, Report]:
    """A report for each host. Without checks, this host's report is used for all of them."""
    placement, container = job.placement, job.container
    needed = {job.python: f"Python, {job.python}", str(job.cwd): f"the working folder, {job.cwd}"}
    if build := runtime.build:
        needed[job.python] = needed[str(build.record_path)] = f"build {build.id}, {build.prefix}"
    if runtime.selection and (venv := runtime.selection.venv):
        needed[str(venv / "bin/python")] = f"the active environment, {venv}"
    if runtime.mpi and (not container or container.build):
        needed[runtime.mpi.library] = f"the MPI, {runtime.mpi.library}"
    for path in (container.program, container.image) if container else ():
        needed[path] = path
    if options.log_dir:
        needed[str(options.log_dir)] = f"the folder of --log-dir, {options.log_dir}"
    runner = Runner(job.launcher_env, cwd=job.cwd)
    probe = HostCheck(
        job.folder, job.python, runtime.vendor, needed, runner, runtime.site.launch.timeout
    )
    if options.dry_run or options.skip_checks:
        is_alike = options.dry_run or options.cores or any(map(is_this_host, placement.counts))
        return dict.fromkeys(placement.counts, probe.here()) if is_alike else {}
    job.folder.write("probe.json", job.description(vendor=runtime.vendor, paths=list(needed)))
    if placement.allocated:
        job.folder.write(job.folder.hostfile.name, job.launcher.hostfile_text(placement))
        reports = probe.through(job.launcher_command, job.launcher.kind, placement)
    else:
        reports = probe.over_ssh(list(placement.counts))
    probe.judge(reports, in_job=bool(placement.allocated))
    return reports


def _layouts(reports: Mapping[str, Report], options: LaunchOptions) -> dict[str, CoreLayout]:
    by_report: dict[int, CoreLayout] = {}
    for host, report in reports.items():
        if id(report) in by_report:
            continue
        counted = CoreLayout.counted(report["sockets"], report["near"])
        core_layout = by_report[id(report)] = counted.overridden(options)
        if len(core_layout.cores) > len(counted.cores) and not (
            options.dry_run or options.skip_checks
        ):
            raise InputError(
                f"--sockets and --cores come to {len(core_layout.cores)} cores, and {host} has "
                f"only {len(counted.cores)} for this job.",
                fix="Lower them, or leave them out. --cores counts one socket's.",
            )
    return {host: by_report[id(report)] for host, report in reports.items()}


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
        return [*notes, "No rank is bound to cores, since no host was asked for its own."]
    host, ranks = next(iter(placement.counts.items()))
    if ranks > len(core_layout.cores):
        notes.append(f"{host} has more ranks ({ranks}) than cores ({len(core_layout.cores)}).")
    if runtime.vendor in VENDORS and not core_layout.near:
        notes.append(f"The build is for GPUs, and {host} shows none.")
    return notes
