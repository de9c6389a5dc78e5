"""What runs inside each job of a chain."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from buildkit.errors import BuildkitError, CommandError, CompileError, InputError, Interrupted
from buildkit.lock.lockfile import LockFile
from buildkit.machine.modules import load_modules
from buildkit.pipeline.contexts import ProofRequest
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.jobs.relay import Sender
from buildkit.pipeline.jobs.status import batch_of, chain_status, end_chain
from buildkit.pipeline.options import BuildOptions, PriorWork
from buildkit.pipeline.runner import UnprovedError, run_build, run_proof
from buildkit.pipeline.step_log import StepError
from buildkit.pipeline.steps import STEP_NAMES, names_until
from buildkit.schedulers.allocation import Allocation, current_allocation
from buildkit.schedulers.base import BatchSystem
from buildkit.site.manifest import ResolvedManifest
from buildkit.site.model import Site
from buildkit.store.builds import Builds
from buildkit.store.chains import Chain, ChainJob, ChainSettings, JobResult
from buildkit.store.locks import SiteLock, exclusive

#: Each check runs in the job whose nodes it applies to.
_CHECKS_FOR_THE_COMPILE = ("memory", "time")
_CHECKS_OF_RANKS = ("launch", "gpu-allreduce")
_LEAST_MARGIN_SECONDS, _MOST_MARGIN_SECONDS = 20, 300


def run_job(folder: Path, name: str, environ: Mapping[str, str], reporter: Reporter) -> None:
    """Does one job's part, if it is that job's turn or its script was submitted again by hand."""
    # Wait until the submitting process has saved the whole chain.
    with exclusive(Chain.open(folder).layout.site_lock):
        chain = Chain.open(folder)
    if not (job := next((job for job in chain.spec.jobs if job.name == name), None)):
        names = ", ".join(job.name for job in chain.spec.jobs)
        raise InputError(f"{folder} has no job `{name}`.", fix=f"Use one of {names}.")
    batch, allocation = batch_of(chain, environ), current_allocation(environ)
    is_original = allocation is not None and allocation.job == job.id
    if is_original and not _should_run(chain, job, batch):
        reporter.note(
            "This job is not needed: an earlier job finished the work or ended the build."
        )
        return
    sender = Sender(chain.file(job, "events"), reporter)
    sender.job_changed(f"{job if is_original else job.name} is running on {socket.gethostname()}")
    result = None
    time_is_up = threading.Event()
    try:
        with _stopping_in_time(allocation if job.task == "compile" else None, batch, time_is_up):
            result = _work(chain, job, environ, sender)
    except Interrupted as stop:
        if not time_is_up.is_set():
            result = JobResult(exit_code=stop.exit_code, was_stopped=True, error=str(stop))
            raise
        error = CompileError(
            f"{str(job).capitalize()} stopped before its time limit, with the compile unfinished.",
            fix="Run the same command again to continue. To finish in one go, raise "
            "scheduler.compile.time or scheduler.compile_jobs.",
        )
        result = _result_of(error).model_copy(update={"is_unfinished": True})
        raise error from None
    except BuildkitError as error:
        result = _result_of(error)
        raise
    finally:
        if result:
            result.save(chain.file(job, "json"))
            if is_original and (now := chain_status(chain, {})).is_over:
                end_chain(chain, now, batch)


def _should_run(chain: Chain, job: ChainJob, batch: BatchSystem) -> bool:
    earlier = [other.id for other in chain.spec.jobs[: chain.spec.jobs.index(job)]]
    now = chain_status(chain, {})
    if not now.is_over and now.job.id in earlier:  # It wrote no result, so ask the scheduler.
        with contextlib.suppress(CommandError):
            now = chain_status(chain, batch.states(earlier))
    if not now.is_over and now.job.id in earlier:  # It may still be shutting down.
        return job.task == "compile"  # Resuming a compile is always safe.
    if now.is_over:
        end_chain(chain, now, batch)
    return not now.is_over and now.job == job


def _work(chain: Chain, job: ChainJob, environ: Mapping[str, str], reporter: Reporter) -> JobResult:
    spec, settings = chain.spec, ChainSettings.load(chain.settings)
    layout = {"workspace": spec.workspace, "releases": spec.releases}
    site = Site.model_validate(settings.manifest | layout)
    environ = {name: value for name, value in environ.items() if name != "BUILDKIT_HOME"}
    options = BuildOptions(
        until=spec.until,
        force=spec.force,
        here=True,
        offline=True,
        trial=spec.trial,
        promote=spec.promote,
        skip=tuple(spec.skip),
        carried=Path(spec.carried) if spec.carried else None,
        logs=Path(spec.logs),
    )
    if job.task == "prove":
        return _prove(chain, site, environ, options, reporter)
    if job.task == "check":
        until, skip = "preflight", _CHECKS_FOR_THE_COMPILE
    else:
        until, skip = min(spec.until, "install", key=STEP_NAMES.index), _CHECKS_OF_RANKS
    options = replace(options, until=until, skip=(*options.skip, *skip))
    manifest = ResolvedManifest(spec.site, chain.settings, {}, site=site)
    prior = PriorWork(
        pinned=LockFile.load(Path(spec.lock)),
        resumes=job.name != "compile-1",
        rolled_back=tuple(spec.rolled_back),
        as_built=settings.as_built,
    )
    build = run_build(manifest, environ, options, prior, reporter).build
    return JobResult(build=build.id if build else None)


def _prove(
    chain: Chain, site: Site, environ: Mapping[str, str], options: BuildOptions, reporter: Reporter
) -> JobResult:
    compiled = (chain.result(job) for job in chain.spec.jobs if job.task == "compile")
    if not (build_id := next((r.build for r in compiled if r and r.build), chain.spec.build)):
        raise InputError(
            "There is no build to prove, because no compile job has finished.",
            fix=f"Submit a compile script in {chain.folder} first.",
        )
    build = Builds(chain.layout).get(build_id)
    environment = load_modules(site.modules, environ)
    with SiteLock(chain.layout.site_lock, environment.runner()) as site_lock:
        request = ProofRequest(
            build, site, chain.layout, environment, site_lock, options.keep_current
        )
        try:
            proof = run_proof(request, names_until(options.until), reporter, options.logs)
            return JobResult(build=build.id, proof=proof)
        except UnprovedError as error:
            error.fix = "Request GPUs with scheduler.prove.partition or scheduler.prove.options."
            raise


def _result_of(error: BuildkitError) -> JobResult:
    step, tail = (error.step, error.tail) if isinstance(error, StepError) else (None, [])
    return JobResult(
        exit_code=error.exit_code, error=error.message, fix=error.fix, step=step, tail=tail
    )


@contextlib.contextmanager
def _stopping_in_time(
    allocation: Allocation | None, batch: BatchSystem, time_is_up: threading.Event
) -> Iterator[None]:
    """Interrupts this process shortly before the scheduler would kill it."""
    finished = threading.Event()

    def keep_time(job: str) -> None:
        left, margin = math.inf, None
        while True:
            with contextlib.suppress(CommandError):  # Ask each time, since the limit can change.
                left = left if (output := batch.seconds_left(job)) is None else output
            if margin is None and left < math.inf:
                margin = min(max(left / 10, _LEAST_MARGIN_SECONDS), _MOST_MARGIN_SECONDS)
            if (pause := min(left - (margin or 0), 2 * _MOST_MARGIN_SECONDS)) <= 1:
                break
            if finished.wait(pause):
                return
            left -= pause
        if not finished.is_set():
            time_is_up.set()
            os.kill(os.getpid(), signal.SIGTERM)

    if allocation:
        threading.Thread(target=keep_time, args=[allocation.job], daemon=True).start()
    try:
        yield
    finally:
        finished.set()
