"""The MPI backend across the two hosts of the test cluster."""

import pytest

from tests.backend.ranks import PROGRAMS, SHARED_CORES, run_activated

pytestmark = pytest.mark.xdist_group("cluster")


def test_four_ranks_train_on_a_two_by_two_mesh(real_build, cluster):
    checks = ["half_precision_accuracy", "same_as_gloo", "store", "fsdp_on_a_mesh"]
    program = ["python", PROGRAMS / "suite.py", 4, *(f"--only={check}" for check in checks)]
    flags = ["--site=test", "--hosts=n1:2,n2:2", "-x", "PROGRAMS=1"]
    result = real_build("openmpi").run(
        "launch", *flags, "--", *program, env=SHARED_CORES, wrapper=cluster.on()
    )
    assert "ok fsdp_on_a_mesh" in result.stdout


@pytest.mark.parametrize(
    ("case", "reason"),
    # MVAPICH crashes in the heartbeat's send to a killed rank, so only srun can give that reason.
    [("is_killed", "task 1: Killed"), ("freezes", "rank 1 has not answered for 3 s")],
)
def test_under_a_plain_srun_a_lost_rank_ends_the_job(real_build, cluster, case, reason):
    """Unlike mpirun, srun lets the other tasks run on."""
    words = ["srun", "--mpi=pmi2", "--ntasks=2", "python", PROGRAMS / "endings.py", case]
    env = {"TORCH_MPI_HEARTBEAT_TIMEOUT": "3"}
    result = run_activated(
        real_build("mvapich"), *words, env=env, wrapper=cluster.job(), seconds=200
    )
    assert result.code not in (0, 124) and reason in result.stderr, result.text
