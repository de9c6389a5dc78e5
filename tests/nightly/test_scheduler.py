"""Nights through real Slurm."""

import pytest

from tests.nightly.history import nights_of

pytestmark = pytest.mark.xdist_group("cluster")


def test_a_night_lost_to_the_queue_is_not_run_and_is_silent(login):
    never = {"kind": "slurm", "options": ["--begin=now+1hour"]}
    login.site(scheduler=never, nightly={"queue": "0:01"})
    assert login.run("nightly", code=69).text == ""
    (night,) = nights_of(login.kit)
    assert night.outcome == "not run"
    assert "did not start within 1 s" in night.failure.error


def test_good_unchanged_and_broken_nights_as_jobs(login):
    kit = login.kit
    assert login.run("nightly").text == ""
    # Also from inside a job, as under scrontab, it submits.
    inside = kit.run(
        "nightly", "--site", "test", env={"SLURM_JOB_ID": "1"}, wrapper=login.cluster.on()
    )
    assert inside.text == ""
    unchanged, built = nights_of(kit)
    assert (built.outcome, unchanged.outcome) == ("built", "unchanged")
    assert built.allreduce.placement == unchanged.allreduce.placement == "two nodes"
    assert {step.name: step.status for step in built.steps}["compile"] == "done"
    assert list(login.jobs()) == ["prove"]

    culprit = login.project.commit({"csrc/tensor.c": '#include "tuning.h"\n'})
    mail = login.run("nightly", code=5).stdout
    assert mail.startswith("test: the nightly build failed at compile\n")
    assert "tuning.h: No such file" in mail
    assert f"{culprit[:10]} Change" in mail
    assert kit.status()["current"] == built.build
