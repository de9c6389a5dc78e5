"""The status of a chain of jobs, from the files that they wrote and from the scheduler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit import errors
from buildkit.errors import BuildkitError, CommandError, NotRunError, PreflightError
from buildkit.files import last_lines
from buildkit.machine.environment import Environment
from buildkit.pipeline.step_log import StepError
from buildkit.schedulers import batch_system
from buildkit.schedulers.base import CORRECT_SETTINGS, BatchSystem, JobState, State
from buildkit.store.chains import Chain, ChainJob, JobResult
from buildkit.store.locks import release_jobs

_EXIT_CODES = {
    "check": errors.PreflightError.exit_code,
    "compile": errors.CompileError.exit_code,
    "prove": errors.ProofError.exit_code,
}
_CUT_SHORT = ("out of time", "lost")
_RESUME = "Run the same command again to continue."


@dataclass(frozen=True)
class ChainStatus:
    #: The job that is running or next to run, or the job that ended the chain.
    job: ChainJob
    is_over: bool
    #: How it ended.
    result: JobResult | None = None


def batch_of(chain: Chain, environ: Mapping[str, str]) -> BatchSystem:
    return batch_system(chain.spec.scheduler, Environment(environ).runner())


def chain_status(chain: Chain, states: Mapping[str, JobState]) -> ChainStatus:
    """A job that `states` lacks counts as live until it has written its result."""
    jobs, last = chain.spec.jobs, None
    for job in jobs:
        if last and last.job.task == job.task:
            continue  # An earlier job already finished this task.
        result, state = chain.result(job), states.get(job.id) if job.id else JobState("gone")
        if result and not result.exit_code:
            last = ChainStatus(job, is_over=True, result=result)
            continue
        if any(j.task == job.task and has_started(chain, j) for j in later_jobs(chain, job)):
            continue  # A later job took over this task.
        # A program that the scheduler ended may look as if it had failed by itself.
        was_ended = state is not None and state.state in ("cancelled", *_CUT_SHORT)
        if not result or (not result.is_final and (result.was_stopped or was_ended)):
            if not state or (state.is_live and state.state != "stuck"):
                return ChainStatus(job, is_over=False)
            if not (result and result.is_unfinished and state.state != "cancelled"):
                result = _result_by_state(chain, job, state, was_stopped=bool(result))
        if not result.is_unfinished or all(j.task != job.task for j in later_jobs(chain, job)):
            return ChainStatus(job, is_over=True, result=result)
    assert last
    return last


def job_states(chain: Chain, states: Mapping[str, JobState]) -> Iterator[tuple[ChainJob, JobState]]:
    """Each job's state, also once the scheduler has forgotten it."""
    now = chain_status(chain, states)
    for job in chain.spec.jobs:
        result = now.result if job == now.job else chain.result(job)
        if result and not result.exit_code:
            yield job, JobState("completed")
        elif result:
            state: State = "cancelled" if result.was_stopped else "failed"
            reason = result.error.partition("\n")[0]
            yield job, JobState("out of time" if result.is_unfinished else state, reason)
        elif job != now.job and has_started(chain, job):
            yield job, JobState("lost")
        elif now.is_over or (job.task != now.job.task and job not in later_jobs(chain, now.job)):
            yield job, JobState("not needed")
        else:
            yield job, states.get(job.id, JobState("unknown", "the scheduler does not answer"))


def has_started(chain: Chain, job: ChainJob) -> bool:
    return chain.file(job, "events").exists()


def later_jobs(chain: Chain, job: ChainJob) -> list[ChainJob]:
    return chain.spec.jobs[chain.spec.jobs.index(job) + 1 :]


def _result_by_state(
    chain: Chain, job: ChainJob, state: JobState, *, was_stopped: bool
) -> JobResult:
    has_run = has_started(chain, job)
    code, what, fix = _EXIT_CODES[job.task], f"ended as {state} and left no result", _RESUME
    if not job.id:
        code, what = NotRunError.exit_code, "was never submitted"
    elif state.state == "stuck":
        code, what = PreflightError.exit_code, f"can never start: {state.reason}"
        fix = CORRECT_SETTINGS
    elif state.state == "cancelled" or (state.state == "gone" and (was_stopped or not has_run)):
        code, what = 143 if has_run else NotRunError.exit_code, "was cancelled"
    elif state.state == "lost":
        code, what = NotRunError.exit_code, f"lost its nodes: {state.reason}"
    elif state.state == "out of time":
        section = "compile" if job.task == "compile" else "prove"
        what, fix = "reached its time limit", f"Raise scheduler.{section}.time. {_RESUME}"
    elif not has_run:
        fix = "Check that compute nodes can read buildkit's Python, `workspace` and `releases`."
    vanished = state.state == "gone" and has_run and not was_stopped
    return JobResult(
        exit_code=code,
        is_final=True,
        is_unfinished=job.task == "compile" and (state.state in _CUT_SHORT or vanished),
        was_stopped=what == "was cancelled",
        error=f"{str(job).capitalize()} {what}.",
        fix=fix,
        tail=last_lines(chain.file(job, "out"), 10) if state.state == "failed" else [],
    )


def failure(chain: Chain, result: JobResult, rules: list[Path]) -> BuildkitError:
    """The error that the job would have raised in this process."""
    error: BuildkitError = BuildkitError(result.error, fix=result.fix)
    if result.exit_code == NotRunError.exit_code:
        error = NotRunError(result.error, fix=result.fix)
    elif result.tail:
        error = CommandError(result.error, fix=result.fix, output="\n".join(result.tail))
    error.exit_code = result.exit_code
    if result.step:
        log = Path(chain.spec.logs, f"{result.step}.log")
        return StepError(result.step, result.exit_code, error, log, rules)
    return error


def end_chain(chain: Chain, now: ChainStatus, batch: BatchSystem) -> None:
    """Cancels the jobs that are no longer needed, and releases the site's lock."""
    assert now.is_over
    if rest := [job.id for job in reversed(later_jobs(chain, now.job)) if job.id]:
        # If this fails, the jobs start, see the result and exit.
        with contextlib.suppress(CommandError):
            batch.cancel(rest)
    # Another user who follows the jobs may not be able to write here.
    with contextlib.suppress(OSError):
        release_jobs(chain.layout.site_lock, chain.ids)


def describe_jobs(chain: Chain, environ: Mapping[str, str]) -> list[dict[str, str]]:
    """The jobs as `status` lists them. The scheduler is asked only while the chain is live."""
    states = {}
    if not chain_status(chain, {}).is_over:
        with contextlib.suppress(CommandError):
            states = batch_of(chain, environ).states(chain.ids)
    return [
        {
            "name": job.name,
            "id": job.id,
            "state": state.state,
            "detail": state.reason,
            "script": str(chain.file(job, "sh")),
            "output": str(chain.file(job, "out")),
        }
        for job, state in job_states(chain, states)
    ]
