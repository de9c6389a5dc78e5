"""What buildkit makes of a scheduler's rarer answers. Each command here is a FAKE script."""

import math

import pytest

from buildkit.errors import CommandError, InputError, NotRunError, PreflightError
from buildkit.machine.environment import Environment
from buildkit.process import Runner
from buildkit.schedulers import SCHEDULERS, batch_system
from buildkit.schedulers.allocation import Allocation, outside_allocation
from buildkit.schedulers.base import After, Cluster, JobShape, JobState
from buildkit.site.scheduler import JobSettings


class Commands:
    """A PATH that holds nothing but the commands that a test gives it."""

    def __init__(self, folder):
        self.folder, self.runner = folder, Runner({"PATH": str(folder)})
        self.slurm, self.pbs = (batch_system(kind, self.runner) for kind in ("slurm", "pbs"))

    def script(self, name, body):
        (self.folder / name).write_text(f'#!/bin/sh\necho "$*" >>"$0.calls"\n{body}\n')
        (self.folder / name).chmod(0o755)

    def prints(self, name, text=""):
        self.script(name, f"echo '{text}'")

    def fails(self, name, text):
        self.script(name, f"echo '{text}' >&2; exit 1")

    def calls(self, name):
        return (self.folder / f"{name}.calls").read_text().splitlines()

    def shape(self, **settings):
        return JobShape("job", JobSettings(**settings), 600, 2, 1, self.folder / "job.out", False)

    def submit(self, batch, **after):
        return batch.submit(self.shape(), self.folder / "job.sh", {}, After(**after))

    def check(self, batch, **settings):
        batch.check_submission(self.shape(**settings), self.folder / "job.sh", {})


@pytest.fixture
def fake(tmp_path):
    return Commands(tmp_path)


@pytest.mark.parametrize(
    ("kind", "said", "error", "fix"),
    [
        ("slurm", "Unable to contact slurm controller", NotRunError, "Try again later"),
        ("slurm", "Invalid account or account/partition", PreflightError, "--account"),
        ("slurm", "Job violates accounting/QOS policy", PreflightError, "Check the partition"),
        ("slurm", "Could not establish a configuration source", PreflightError, "login node"),
        ("pbs", "Could not establish a configuration source", PreflightError, "the partition"),
        ("pbs", "cannot connect to server", NotRunError, "Try again later"),
        ("pbs", "Unknown queue", PreflightError, "Check the partition"),
    ],
)
def test_a_refusal_is_quoted_with_its_fix(fake, kind, said, error, fix):
    batch = getattr(fake, kind)
    fake.fails(batch.submitter, said)
    with pytest.raises(error, match=said) as refusal:
        fake.submit(batch)
    assert fix in refusal.value.fix


@pytest.mark.parametrize("kind", SCHEDULERS)
def test_a_submission_without_an_id_is_a_refusal(fake, kind):
    batch = getattr(fake, kind)
    fake.prints(batch.submitter, "Welcome to node 12")
    with pytest.raises(PreflightError, match="refuses the job: Welcome"):
        fake.submit(batch)


def test_the_id_is_found_below_a_banner_and_the_dependencies_are_passed(fake):
    fake.prints("sbatch", "Welcome to node 12\n41;cluster")
    fake.prints("qsub", "Welcome to node 12\n41.server")
    assert fake.submit(fake.slurm, all_passed=["1"], all_failed=["2", "3"]) == "41"
    assert fake.submit(fake.pbs, all_passed=["1"], all_failed=["2", "3"]) == "41.server"
    for batch in (fake.slurm, fake.pbs):
        fake.submit(batch, one_passed=["2", "3"])
    assert [call.split()[1] for name in ("sbatch", "qsub") for call in fake.calls(name)] == [
        "--dependency=afterok:1,afternotok:2,afternotok:3",
        "--dependency=afterok:2?afterok:3",
        *["depend=afterany:3"] * 2,
    ]


def test_a_job_over_the_partitions_limit_is_tried_and_always_cancelled(fake):
    fake.prints("sbatch", "7")
    fake.prints("sinfo", "short* 5:00\nlong 1-00:00:00")
    fake.prints("scancel")
    fake.check(fake.slurm, partition="long")
    assert len(fake.calls("sbatch")) == 1

    fake.prints("squeue", "7|PENDING|Priority")  # A QOS has lifted the limit.
    fake.check(fake.slurm)
    fake.prints("squeue", "7|PENDING|PartitionTimeLimit")
    with pytest.raises(PreflightError, match="reason is PartitionTimeLimit"):
        fake.check(fake.slurm)
    fake.fails("squeue", "Socket timed out")
    with pytest.raises(CommandError):
        fake.check(fake.slurm)
    assert fake.calls("scancel") == ["--quiet 7"] * 3


def test_pbs_tries_a_job_on_hold_and_deletes_it(fake):
    fake.prints("qsub", "7.server")
    fake.prints("qdel")
    fake.check(fake.pbs)
    assert fake.calls("qsub")[0].startswith("-h ") and fake.calls("qdel") == ["7.server"]


def test_a_job_that_slurm_forgot_is_looked_up_in_the_accounts(fake):
    fake.fails("squeue", "slurm_load_jobs error: Invalid job id specified")
    assert fake.slurm.states(["1"]) == {"1": JobState("gone")}  # There is no sacct.
    fake.prints("sacct", "1|TIMEOUT\n2|CANCELLED by 1000\n3|RUNNING")
    states = fake.slurm.states(["1", "2", "3", "4"])
    assert [one.state for one in states.values()] == ["out of time", "cancelled", "gone", "gone"]


def test_a_job_has_not_ended_just_because_the_scheduler_is_silent(fake):
    job = Allocation(scheduler="pbs", job="1.server", nodes=1)
    fake.fails("qstat", "cannot connect to server")
    assert not job.has_ended(fake.runner)
    fake.fails("qstat", "Unknown Job Id 1.server")
    assert job.has_ended(fake.runner)


def test_cancelling_a_finished_pbs_job_is_no_error(fake):
    fake.fails("qdel", "qdel: Job has finished 1.server")
    fake.pbs.cancel(["1.server"])
    fake.fails("qdel", "qdel: Unauthorized Request 2.server")
    with pytest.raises(CommandError):
        fake.pbs.cancel(["2.server"])


def test_a_finished_pbs_job_does_not_hide_one_that_could_not_be_cancelled(fake):
    fake.fails("qdel", "qdel: Unauthorized Request 2.server\nqdel: Job has finished 1.server")
    with pytest.raises(CommandError):
        fake.pbs.cancel(["2.server", "1.server"])


@pytest.mark.parametrize(
    ("said", "seconds"),
    [("4:05", 245), ("1-00:00:01", 86401), ("UNLIMITED", math.inf), ("INVALID", None)],
)
def test_slurms_time_left(fake, said, seconds):
    fake.prints("squeue", said)
    assert fake.slurm.seconds_left("1") == seconds


def test_pbss_time_left(fake):
    limit = "    Resource_List.walltime = 01:00:00"
    for said, seconds in (
        ("    job_state = R", None),
        (limit, 3600),
        (f"{limit}\n    resources_used.walltime = 00:10:00", 3000),
    ):
        fake.prints("qstat", said)
        assert fake.pbs.seconds_left("1") == seconds


def test_a_requeue_that_cannot_work_says_why(fake):
    fake.prints("scontrol", "Requeue=1 Restarts=0 BatchFlag=0")
    with pytest.raises(InputError, match="job 1 is interactive"):
        fake.slurm.check_can_requeue("1")
    fake.fails("scontrol", "Requested operation is presently disabled")
    with pytest.raises(CommandError, match="did not queue job 1 again: Requested"):
        fake.slurm.requeue("1")
    with pytest.raises(InputError, match="needs Slurm"):
        fake.pbs.requeue("1")


def test_settings_that_a_scheduler_cannot_follow_are_refused(fake):
    with pytest.raises(InputError, match="--clusters"):
        fake.slurm.header(fake.shape(options=["-M", "other"]))
    assert "--cluster-c" in fake.slurm.header(fake.shape(options=["--cluster-constraint=a"]))
    with pytest.raises(InputError, match="no QOS"):
        fake.pbs.header(fake.shape(qos="high"))


def test_pbs_keeps_its_core_count_only_if_the_options_chose_one(fake):
    assert fake.pbs.preamble(fake.shape()) == ["unset NCPUS OMP_NUM_THREADS"]
    assert fake.pbs.preamble(fake.shape(options=["-l", "select=1:ncpus=4"])) == []


def test_a_cluster_without_partitions_is_still_slurm(fake):
    fake.prints("sinfo")
    assert fake.slurm.find_cluster(Environment(fake.runner.env), None) == Cluster("slurm")


def test_a_job_submitted_from_a_job_inherits_only_the_settings():
    settings = {"SLURM_CONF": "a", "SBATCH_ACCOUNT": "b", "PBS_SERVER": "c", "HOME": "d"}
    shell = settings | {"CUDA_VISIBLE_DEVICES": "0"}
    assert outside_allocation(shell) == shell
    assert outside_allocation(shell | {"SLURM_JOB_ID": "1", "SLURMD_NODENAME": "n"}) == settings
