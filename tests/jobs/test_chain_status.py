"""Endings that a real scheduler cannot be made to give at will, from written-out states."""

from unittest.mock import Mock, call

import pytest

from buildkit.pipeline.events import Reporter
from buildkit.pipeline.jobs.relay import Receiver, Sender
from buildkit.pipeline.jobs.status import chain_status
from buildkit.schedulers.base import JobState
from buildkit.store.chains import Chain, ChainJob, ChainSpec, JobResult

JOBS = [
    ChainJob(name=name, task=name.partition("-")[0], id=name)
    for name in ("compile-1", "compile-2", "prove")
]
DONE, KILLED = JobResult(), JobResult(exit_code=143, was_stopped=True)
FAILED = JobResult(exit_code=5, step="compile")


@pytest.mark.parametrize(
    ("first", "state", "second", "expected"),
    [
        (None, "running", None, ("compile-1", None)),
        (None, "lost", None, ("compile-2", None)),
        (None, "gone", None, ("compile-2", None)),
        (None, "failed", None, ("compile-1", 5)),
        (KILLED, "out of time", None, ("compile-2", None)),
        (KILLED, "cancelled", None, ("compile-1", 143)),
        (KILLED, "gone", DONE, ("prove", None)),
        (FAILED, "failed", None, ("compile-1", 5)),
        (FAILED, "out of time", None, ("compile-2", None)),
        (None, "lost", FAILED, ("compile-2", 5)),
        (DONE, "out of time", None, ("prove", None)),
    ],
)
def test_whose_turn_it_is_or_how_it_ended(tmp_path, first, state, second, expected):
    chain = Chain(tmp_path, ChainSpec.model_construct(jobs=JOBS))
    chain.file(JOBS[0], "events").touch()
    for job, result in zip(JOBS, (first, second), strict=False):
        if result:
            chain.file(job, "events").touch()
            result.save(chain.file(job, "json"))
    now = chain_status(chain, {"compile-1": JobState(state)})
    assert (now.job.name, now.result and now.result.exit_code) == expected
    assert now.is_over == (expected[1] is not None)


@pytest.mark.parametrize(
    ("state", "code", "said"),
    [
        (JobState("stuck", "QOSMaxWallDurationPerJobLimit"), 3, "can never start: QOSMax"),
        (JobState("cancelled"), 69, "was cancelled"),
        (JobState("failed"), 5, "compute nodes can read"),
    ],
)
def test_a_job_that_never_ran_is_explained_by_its_state(tmp_path, state, code, said):
    chain = Chain(tmp_path, ChainSpec.model_construct(jobs=JOBS))
    result = chain_status(chain, {"compile-1": state}).result
    assert result.exit_code == code and said in result.error + result.fix


def test_a_follower_gets_each_event_once_and_skips_a_broken_line(tmp_path):
    heard, path = Mock(spec=Reporter), tmp_path / "events"
    receiver = Receiver(path, heard)
    receiver.replay()  # The job has not started.
    sender = Sender(path, Reporter())
    sender.progress(1, 9, 30.0)
    sender.progress(2, 9, 20.0)  # Too soon after the first.
    with path.open("a") as file:
        file.write('{"note": "cut sh\n')
    sender.note("whole")
    receiver.replay()
    receiver.replay()
    assert heard.mock_calls == [call.progress(1, 9, 30.0), call.note("whole")]
