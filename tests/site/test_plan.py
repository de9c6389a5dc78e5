"""What `plan` says will be charged, and what it refuses."""

from pathlib import Path

import pytest

from buildkit.errors import PreflightError
from buildkit.plan.plan import make_plan
from buildkit.plan.summary import charge_of
from buildkit.schedulers import SCHEDULERS
from buildkit.schedulers.base import JobShape
from buildkit.site.manifest import load_manifest
from buildkit.site.scheduler import JobSettings


def plan(site, *settings):
    return make_plan(load_manifest(site, {}, settings), {})


def test_each_job_is_shown_with_what_it_will_be_charged(kit):
    arguments = ["plan", "--site", "vista", "--account", "ABC123", "--set", "extras=[mpi4py]"]
    document = kit.run(*arguments, "--json").json
    jobs = {job["name"]: (job["partition"], job["nodes"], job["time"]) for job in document["jobs"]}
    assert jobs == {
        "check": ("gh-dev", 2, "00:10:00"),
        **{f"compile-{part}": ("gg", 1, "06:00:00") for part in (1, 2, 3)},
        "prove": ("gh-dev", 2, "00:20:00"),
        "launch": ("gh", 1, "01:00:00"),
    }
    assert {job["account"] for job in document["jobs"]} == {"ABC123"}
    table = kit.run(*arguments).stdout
    assert "compile: 1 node for 06:00:00, partition gg, account ABC123" in table
    for words in ("extras    mpi4py", "bin/mpirun -np 2 -ppn 1", "UCX_TLS=^dc"):
        assert words in table


def test_options_and_sbatch_variables_count_as_the_scheduler_counts_them():
    prove = plan("vista", "scheduler.prove.options=[--nodes=1, -p, other]").jobs[-2]
    charge = charge_of(prove, "slurm", {"SBATCH_ACCOUNT": "mine", "SBATCH_PARTITION": "unused"})
    assert (charge["nodes"], charge["partition"], charge["account"]) == (1, "other", "mine")


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        (["--gres=gpu:a100:1"], ["--gres=gpu:a100:4"]),
        (["--gres", "gpu:1,tmp:10G"], ["--gres", "gpu:4,tmp:10G"]),
        (["--gres=gpu"], ["--gres=gpu:4"]),
        (["--gres=gpu:a100_1g.5gb"], ["--gres=gpu:a100_1g.5gb:4"]),
        (["--gpus=h100:2"], ["--gpus=h100:12"]),
        (["--gpus-per-node=2"], ["--gpus-per-node=4"]),
        (["--gpus-per-node=8"], ["--gpus-per-node=8"]),
        (["--constraint=gpu"], ["--constraint=gpu"]),
        (["-l", "select=3:ngpus=1:ncpus=8"], ["-l", "select=3:ngpus=4:ncpus=8"]),
    ],
)
def test_a_request_for_gpus_grows_to_one_for_each_rank(given, asked):
    shape = JobShape("job", JobSettings(options=given), 60, 3, 4, Path("out"), True, gpus=4)
    assert SCHEDULERS["pbs" if given[0] == "-l" else "slurm"].options(shape) == [asked]


def test_training_inherits_only_the_request_for_gpus_from_the_proof():
    options = "scheduler.prove.options=['--gres=gpu:a100:1', --reservation=tests]"
    run = plan("zaratan", "scheduler.run=", options).jobs[-1]
    assert (run.settings.partition, SCHEDULERS["slurm"].options(run)) == (
        None,
        [["--gres=gpu:a100:4"]],
    )


@pytest.mark.parametrize(
    ("site", "setting", "words"),
    [
        ("vista", "gpu.archs=10.0", "cuda/12.5 cannot compile for 10.0"),
        ("zaratan", "gpu.archs=12.0+PTX", "needs version 12.8"),
        ("polaris-hpc-ai", "gpu.archs=7.0", "CUDA 13.0 dropped"),
        ("lumi", "gpu.archs=gfx950:xnack-", "rocm/6.3.4 cannot compile"),
        ("vista", "source.ref=hpc_ai_v2.0", "needs CUDA 12.6"),
        ("polaris", "launch.launcher=srun", "only in a Slurm job"),
    ],
)
def test_a_doomed_manifest_is_refused(site, setting, words):
    with pytest.raises(PreflightError, match=words):
        plan(site, setting)


@pytest.mark.parametrize("setting", ["gpu.home=/opt/cuda", "modules=[cudatoolkit/23.9_12.2]"])
def test_a_toolkit_of_unknown_version_is_left_to_doctor(setting):
    assert plan("vista", "gpu.archs=7.0", setting).env["TORCH_CUDA_ARCH_LIST"] == "7.0"


def test_pbs_is_not_asked_for_a_qos(kit):
    refused = kit.run("plan", "--site", "polaris", "--set", "scheduler.qos=high", code=2)
    assert "-l qos=high" in refused.stderr


def test_a_backend_names_its_wheel_and_only_its_own_variables():
    backend = plan("vista", "build.strategy=backend", "build.torch=2.6.0")
    assert backend.torch == "torch==2.6.0+cu124"
    assert set(backend.env) == {"CXX", "MPI_HOME", "MAX_JOBS"}


@pytest.mark.parametrize(
    ("torch", "described"),
    [
        ("installed", "the torch that is installed in "),
        ("/wheels/torch.whl", "/wheels/torch.whl"),
        ("2.6.0+cu118", "torch==2.6.0+cu118"),
    ],
)
def test_a_torch_that_is_named_exactly_is_planned_as_it_is(torch, described):
    backend = plan("vista", "build.strategy=backend", f"build.torch={torch}")
    assert backend.torch.startswith(described)
