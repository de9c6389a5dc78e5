"""Runs a prepared launch in the foreground."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable, Mapping

from buildkit.errors import BuildkitError, InputError, Interrupted
from buildkit.launch.preparation import ReadyLaunch
from buildkit.launch.record import LAUNCHER_LOG, RECORD_FILE
from buildkit.launch.signals import SignalRelay
from buildkit.launch.streams import joined_output, send_stdin
from buildkit.process import Runner
from buildkit.releases.leases import lease_to_job
from buildkit.schedulers import batch_system
from buildkit.schedulers.allocation import Allocation, current_allocation
from buildkit.store.runs import now


class ForegroundLaunch:
    """`requeues` is how often the job may go back to the queue at its time limit."""

    def __init__(
        self, environ: Mapping[str, str], say: Callable[[str], None], requeues: int = 0
    ) -> None:
        self._environ, self._say, self._requeues = environ, say, requeues
        self._job = current_allocation(environ)
        self._requeue: Callable[[], None] | None = None
        if requeues and not self._job:
            raise InputError(
                "--requeue needs a batch job.", fix="Add --submit, or run this in an sbatch script."
            )

    def run(self, ready: ReadyLaunch) -> int:
        """Returns the program's exit status."""
        status = None
        try:
            status = ready.status(self._run_launcher(ready))
        except (BuildkitError, Interrupted) as error:
            status = error.exit_code
            raise
        finally:
            failure = ready.folder.first_failure()
            if ready.logs and ready.record:
                ending = {"finished": now(), "status": status, "first_failure": failure}
                with contextlib.suppress(OSError):  # A full disk must not hide the status.
                    ready.record.model_copy(update=ending).save(ready.logs / RECORD_FILE)
        if failure:
            rank = "A rank" if failure.rank is None else f"Rank {failure.rank}"
            self._say(f"{rank} on {failure.host} failed first, with status {status}.")
        return status

    def requeue_if_due(self) -> None:
        """Call it last, because the scheduler then ends this job's processes."""
        if self._requeue:
            self._requeue()

    def _run_launcher(self, ready: ReadyLaunch) -> int:
        runner, job = Runner(ready.env), self._job
        relay = SignalRelay(ready.folder, ready.ranks, ready.grace, self._say)
        if job and self._requeues:
            batch_system(job.scheduler, runner).check_can_requeue(job.job)
        stdin = stderr = None
        try:
            with relay.installed(), contextlib.ExitStack() as stack:
                if job:
                    batch = batch_system(job.scheduler, runner)
                    relay.stop_before_limit(lambda: batch.seconds_left(job.job))
                if ready.streams.stdin is not None:
                    send_stdin(ready.folder.path)
                    stdin = subprocess.DEVNULL
                if ready.streams.framed:
                    log = ready.logs and ready.logs / LAUNCHER_LOG
                    output = joined_output(shows_prompts=ready.streams.prompts, launcher_log=log)
                    stderr = stack.enter_context(output)
                return runner.attach(ready.argv, stdin=stdin, stderr=stderr)
        finally:
            if job and relay.stopped_for_limit and self._requeues:
                self._plan_requeue(job, ready, runner)

    def _plan_requeue(self, job: Allocation, ready: ReadyLaunch, runner: Runner) -> None:
        batch = batch_system(job.scheduler, runner)
        done = batch.times_requeued(self._environ)
        if done >= self._requeues:
            self._say(
                f"Job {job.job} has used up --requeue {self._requeues}, and ends unfinished. "
                "Submit it again to resume."
            )
            return
        if ready.build:
            lease_to_job(ready.build, job)
        self._say(f"Job {job.job} goes back to the queue ({done + 1} of {self._requeues}).")
        self._requeue = lambda: batch.requeue(job.job)
