"""`launch --submit`: the same launch, as a job of its own."""

from __future__ import annotations

import os
import re
import secrets
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.errors import BuildkitError, InputError, Interrupted, NotRunError, PreflightError
from buildkit.files import last_lines, write_atomically
from buildkit.formats import Stored
from buildkit.launch.options import LaunchOptions
from buildkit.launch.record import make_log_dir
from buildkit.launch.signals import LIMIT_MARGIN_SECONDS
from buildkit.machine.environment import Environment
from buildkit.machine.modules import load_modules
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.jobs.follow import TICK_SECONDS, Watch, may_yet_appear
from buildkit.pipeline.jobs.relay import GrowingFile
from buildkit.pipeline.jobs.scripts import (
    check_submission,
    job_script,
    keep_tool,
    open_batch,
    tool_command,
)
from buildkit.releases.leases import lease_to_job, leased
from buildkit.releases.selection import Selection, refuse_other_environment, select_build
from buildkit.schedulers import batch_system
from buildkit.schedulers.allocation import Allocation, outside_allocation
from buildkit.schedulers.base import After, BatchSystem, JobShape, JobState
from buildkit.schedulers.job_shapes import launch_job_shape
from buildkit.site.layout import user_cache
from buildkit.site.manifest import Manifest
from buildkit.site.values import WALL_TIME, wall_seconds
from buildkit.store.builds import Builds
from buildkit.store.runs import now
from buildkit.store.site_lookup import locate_site

_FLAGS_FILE = "flags.json"
#: The job's own `launch` needs these variables to find the site and its builds.
_LOCATING_VARIABLES = ("BUILDKIT_HOME", "BUILDKIT_SITES")
#: The script waits in a loop, because a trapped signal ends `wait`. It turns on job control,
#: without which a background command ignores SIGINT.
_RUN = """\
rm -f {status_file}
set -m
{command} </dev/null &
pid=$!
set +m
for name in INT TERM HUP USR1 USR2; do trap "kill -$name $pid" $name; done
while kill -0 $pid 2>/dev/null; do wait $pid; done
wait $pid
status=$?
echo $status >{status_file}
exit $status"""


class LaunchFlags(Stored):
    """The values of --set and -x. They may be secret, so only their owner can read this file."""

    FORMAT = "buildkit-launch-flags"

    overrides: list[str]
    exports: list[str]


@dataclass(frozen=True)
class LaunchSubmission:
    """What `launch --submit` was given."""

    #: The flags and the program for the job's own `launch`, without --set and -x.
    arguments: Sequence[str]
    flags: LaunchFlags
    time: str = ""
    partition: str = ""
    requeues: int = 0


@dataclass(frozen=True)
class ReadyJob:
    batch: BatchSystem
    shape: JobShape
    environ: Mapping[str, str]
    text: str
    flags: LaunchFlags
    #: None for an image that brings its own torch, or in a dry run without a build.
    selection: Selection | None

    def submit(self) -> str:
        check_submission(self.batch, [self.shape], self.environ)
        script = self.shape.output.with_suffix(".sh")
        self.flags.save(script.with_name(_FLAGS_FILE), private=True)
        write_atomically(script, self.text, private=True)  # The arguments may hold a secret.
        if not self.selection:
            return self.batch.submit(self.shape, script, self.environ, After())
        with leased(self.selection.build, self.environ):
            job = self.batch.submit(self.shape, script, self.environ, After())
            queued = Allocation(scheduler=self.batch.kind, job=job, nodes=self.shape.nodes)
            lease_to_job(self.selection.build, queued)
        return job

    def follow(self, job: str, reporter: Reporter, show: Callable[[bytes], None]) -> int:
        """Passes on the job's output until it ends, and returns the program's status."""
        try:
            state = self._watch(job, reporter, show)
        except Interrupted as stop:
            stop.advice = (
                f"Job {job} was not cancelled. If it is running, `{self.batch.stop_command} {job}` "
                "lets its ranks save and exit. If it is still queued, run "
                f"`{self.batch.cancel_command} {job}`."
            )
            raise
        status = "".join(last_lines(self._status_file, 1))
        if status.isdigit() and state.state in ("completed", "failed", "gone"):
            return int(status)
        if state.state == "stuck":
            self.batch.cancel([job])
            raise PreflightError(
                f"Job {job} can never start: {state.reason}.",
                fix="Correct --nodes, --time, --partition, or scheduler.run in the manifest.",
            )
        kind = NotRunError if state.state == "lost" else BuildkitError
        fix = "Raise --time." if state.state == "out of time" else f"Read {self.shape.output}."
        raise kind(f"Job {job} ended as {state}.", fix=fix)

    def _watch(self, job: str, reporter: Reporter, show: Callable[[bytes], None]) -> JobState:
        watch, output = Watch(self.batch, [job], reporter), GrowingFile(self.shape.output)
        shown, since, had_ended = None, time.monotonic(), False
        while True:
            # The file also stays for the hours that a requeued job may wait.
            if had_ended != (had_ended := self._status_file.exists()):
                watch.expect_change()
            watch.refresh()
            for chunk in output.chunks():
                show(chunk)
            if state := watch.states.get(job):
                if state.state != shown:
                    shown, since = state.state, time.monotonic()
                    if state.state == "queued":
                        reporter.job_changed(f"job {job} is {state}")
                is_late = may_yet_appear(self._status_file, state, time.monotonic() - since)
                if state.state == "stuck" or not (state.is_live or is_late):
                    for chunk in output.chunks():
                        show(chunk)
                    return state
            time.sleep(TICK_SECONDS)

    @property
    def _status_file(self) -> Path:
        return self.shape.output.with_suffix(".status")


def prepare_job(
    manifest: Manifest,
    environ: Mapping[str, str],
    wanted: LaunchOptions,
    submission: LaunchSubmission,
) -> ReadyJob:
    """The job runs `launch` again. A dry run needs no build or scheduler."""
    limit, partition = submission.time, submission.partition
    if wanted.hosts or wanted.hostfile:
        raise InputError(
            "--submit cannot be used with --hosts or --hostfile: the scheduler chooses the hosts.",
            fix="Give --nodes instead.",
        )
    if limit and not re.fullmatch(WALL_TIME, limit):
        raise InputError(f"--time must be a time, got '{limit}'.", fix="Try --time 4:00:00.")
    if partition and not re.fullmatch(r"[\w@][\w@.,:+-]*", partition):
        raise InputError(
            f"--partition must be a partition's or queue's name, got '{partition}'.",
            fix="To list the names, run `sinfo` for Slurm or `qstat -Q` for PBS.",
        )
    environ = outside_allocation(environ)
    site, layout = locate_site(manifest, environ)
    if not (scheduler := site.scheduler):
        raise InputError(
            f"The site {manifest.name} has no scheduler to submit to.",
            fix="Leave out --submit, or add `scheduler` to the manifest.",
        )
    selection = select_build(layout, environ, wanted.build)
    if wanted.dry_run:
        batch, tool = batch_system(scheduler.kind, Environment(environ).runner()), Path("TOOL")
    else:
        environment = load_modules(site.modules, environ)
        if not wanted.container:
            selection = selection or Selection(Builds(layout).chosen(None))
            refuse_other_environment(selection, environment)
        scheduler, batch = open_batch(manifest, environment)
        if not all(os.access(f, os.W_OK) for f in (layout.workspace, layout.jobs.parent)):
            # The builds belong to another user, so the job's files go to this user's cache.
            own = user_cache(environ)
            layout = replace(layout, workspace=own, releases=own)
        if wanted.log_dir:
            make_log_dir(wanted.log_dir)
        tool = keep_tool(layout)
    folder = layout.jobs / f"{now():%Y%m%d-%H%M%S}-launch-{secrets.token_hex(2)}"
    default = launch_job_shape(site, scheduler, folder)
    per_node = wanted.per_node or wanted.gpus or site.gpu.per_node
    in_manifest = site.gpu.per_node if "per_node" in site.gpu.model_fields_set else per_node
    shape = replace(
        default,
        settings=default.settings.model_copy(update={"partition": partition} if partition else {}),
        seconds=wall_seconds(limit) if limit else default.seconds,
        nodes=wanted.nodes or 1,
        per_node=per_node,
        gpus=0 if site.gpu.vendor == "none" else min(per_node, wanted.gpus or in_manifest),
        requeues=bool(submission.requeues),
    )
    if shape.requeues:
        batch.check_can_requeue(None)
        if shape.seconds <= (lead := site.launch.grace + 2 * LIMIT_MARGIN_SECONDS):
            raise InputError(
                f"--requeue: a job of {shape.seconds} s would end before its ranks could save.",
                fix=f"Give a --time of more than {lead} s, or lower launch.grace.",
            )
    arguments = ["--site", str(manifest.path), "--flags-file", str(folder / _FLAGS_FILE)]
    # Pin the selected build, since `current` may move while the job is queued. With an image, pin
    # only a build that the user chose, so that the image's own torch can run.
    if selection and not wanted.build and (selection.is_explicit or not wanted.container):
        arguments += ["--build", selection.build.id]
    venv = selection.venv if selection else None
    lines = [
        *(f"export {n}={shlex.quote(environ[n])}" for n in _LOCATING_VARIABLES if environ.get(n)),
        f"export VIRTUAL_ENV={shlex.quote(str(venv))}" if venv else "unset VIRTUAL_ENV",
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        _RUN.format(
            command=tool_command(tool, "launch", *arguments, *submission.arguments),
            status_file=shlex.quote(str(folder / "launch.status")),
        ),
    ]
    text = job_script(batch, shape, environ, "\n".join(lines))
    return ReadyJob(batch, shape, environ, text, submission.flags, selection)
