"""Watching submitted jobs to their end, or cancelling them. The jobs do not need a watcher."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from buildkit.errors import CommandError, Interrupted, NotRunError
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.jobs.relay import Receiver
from buildkit.pipeline.jobs.status import ChainStatus, batch_of, chain_status, end_chain, failure
from buildkit.pipeline.outcome import Outcome
from buildkit.schedulers.base import BatchSystem, JobState
from buildkit.store.builds import Build
from buildkit.store.chains import Chain, JobResult
from buildkit.store.runs import Run

TICK_SECONDS = 0.25
#: Sites ask that squeue is not run in a tight loop.
_LONGEST_PAUSE_SECONDS = 30
#: On NFS, a file that a compute node wrote can take a minute to appear on other hosts.
_FILE_DELAY_SECONDS = 70
_ENDING_SECONDS = 180


def may_yet_appear(file: Path, state: JobState | None, waited: float) -> bool:
    """Whether to keep waiting for a file from a job that ended `waited` seconds ago."""
    if not state or state.state not in ("completed", "failed", "gone"):
        return False
    with contextlib.suppress(OSError):
        list(file.parent.iterdir())  # Listing the folder makes most NFS clients refresh it.
    return not file.exists() and waited < _FILE_DELAY_SECONDS


class Watch:
    """Polls the scheduler about some jobs, and backs off while nothing changes."""

    def __init__(self, batch: BatchSystem, ids: Sequence[str], reporter: Reporter) -> None:
        self._batch, self._ids, self._reporter = batch, ids, reporter
        self.states: dict[str, JobState] = {}
        self._asked, self._changed = -math.inf, time.monotonic()

    def refresh(self) -> None:
        now = time.monotonic()
        if now - self._asked < min(1 + (now - self._changed) / 5, _LONGEST_PAUSE_SECONDS):
            return
        self._asked = now
        try:
            states = self._batch.states(self._ids)
        except CommandError as error:
            self._reporter.note(f"The scheduler does not answer; still waiting. {error.message}")
            return
        # Keep final states, because the scheduler forgets a job minutes after it ends.
        known = {job: state for job, state in self.states.items() if not state.is_live}
        if states | known != self.states:
            self.states, self._changed = states | known, now

    def expect_change(self) -> None:
        self._changed = time.monotonic()

    def await_end(self) -> None:
        """Waits a while for all the jobs to be gone from their nodes."""
        self.expect_change()
        deadline = time.monotonic() + _ENDING_SECONDS
        while time.monotonic() < deadline:
            self.refresh()
            if self.states and not any(state.is_live for state in self.states.values()):
                return
            time.sleep(TICK_SECONDS)


def follow(
    chain: Chain,
    environ: Mapping[str, str],
    reporter: Reporter,
    *,
    rules: Sequence[str] = (),
    queue_seconds: int | None = None,
) -> Outcome:
    """Reports the jobs' steps as if they ran here, and returns or raises as they would."""
    batch = batch_of(chain, environ)
    watch = Watch(batch, chain.ids, reporter)
    try:
        end = _watch_to_end(chain, watch, reporter, queue_seconds)
    except Interrupted as stop:
        stop.advice = (
            "The jobs keep running. With the same --site, `buildkit status --follow` watches them "
            "again, and `buildkit cancel` ends them."
        )
        raise
    result = _conclude(chain, end, batch, watch)
    if result.exit_code:
        raise failure(chain, result, [Path(file) for file in rules])
    build = Build(chain.layout.builds / result.build) if result.build else None
    return Outcome(chain.layout, Path(chain.spec.logs), build, result.proof, chain=chain)


def _watch_to_end(
    chain: Chain, watch: Watch, reporter: Reporter, queue_seconds: int | None
) -> ChainStatus:
    receivers = [Receiver(chain.file(job, "events"), reporter) for job in chain.spec.jobs]
    shown, since = None, time.monotonic()
    while True:
        if not chain_status(chain, {}).is_over:
            watch.refresh()
        now = chain_status(chain, watch.states)
        for receiver in receivers:
            receiver.replay()
        state = watch.states.get(now.job.id)
        if shown != (now.job, state and state.state):
            shown, since = (now.job, state and state.state), time.monotonic()
            watch.expect_change()
            if state and state.state == "queued":
                reporter.job_changed(f"{now.job} is {state}")
        waited = time.monotonic() - since
        if now.is_over:
            is_late = may_yet_appear(chain.file(now.job, "json"), state, waited)
            if not is_late and now == chain_status(chain, watch.states):
                return now
        elif queue_seconds and waited > queue_seconds and not (state and state.state == "running"):
            lost = JobResult(
                exit_code=NotRunError.exit_code,
                is_final=True,
                error=f"{str(now.job).capitalize()} did not start within {queue_seconds:,} s; "
                f"it was {state or 'not listed'}.",
                fix="Try again later, or set another partition under `scheduler` in the manifest.",
            )
            return ChainStatus(now.job, is_over=True, result=lost)
        time.sleep(TICK_SECONDS)


def _conclude(chain: Chain, end: ChainStatus, batch: BatchSystem, watch: Watch) -> JobResult:
    """Cancels leftover jobs, and records an ending that only the scheduler knew of."""
    assert end.result
    own = chain.result(end.job)
    if not own and end.job.id:
        with contextlib.suppress(CommandError):
            batch.cancel(chain.ids[::-1])
    end_chain(chain, end, batch)
    if watch.states:
        watch.await_end()
    result = (chain_status(chain, watch.states).result if own else None) or end.result
    if result != own:
        # Another user who follows the jobs may not be able to write here.
        with contextlib.suppress(OSError):
            result.save(chain.file(end.job, "json"))
            run = Run.begin(chain.layout, "build", Path(chain.spec.logs))
            run.finish(result.exit_code, result.error)
    return result


def cancel(chain: Chain, environ: Mapping[str, str], reporter: Reporter) -> list[str]:
    """Ends the chain's jobs, and returns the ids of those that were live."""
    batch = batch_of(chain, environ)
    if live := [job for job, state in batch.states(chain.ids).items() if state.is_live]:
        batch.cancel(live[::-1])  # Last first, or the end of one would start the next.
        watch = Watch(batch, chain.ids, reporter)
        watch.await_end()
        if (end := chain_status(chain, watch.states)).is_over:
            _conclude(chain, end, batch, watch)
    return live
