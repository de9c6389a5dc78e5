"""The backend, the proof, `smoke --full` and `bench` on the SIMULATED device, under Open MPI."""

import shutil

import pytest

from buildkit.bench.benchmark import TIMED_OPERATIONS
from buildkit.bench.matrix import OPERATIONS
from tests.simulated.conftest import HERE
from tests.simulated.programs import (
    ALL,
    THROUGH_HOST,
    assert_passed,
    launch_checks,
    table_on_the_gpu,
)

pytestmark = pytest.mark.xdist_group("real-torch")


@pytest.mark.parametrize("env", [{}, THROUGH_HOST], ids=["direct", "through the host"])
def test_the_backends_programs_pass(simulated, env):
    assert_passed(launch_checks(simulated(), "simulated", ALL, env=env))


def test_the_proof_and_the_full_table_pass(simulated):
    result = simulated().run("smoke", "--site=test", "--full", "--json").json
    proof = result["proof"]
    facts = [proof[name] for name in ("device", "placement", "gpu_aware")]
    assert facts == ["simulated", "two GPUs", "yes"]
    on_gpu = {cell["operation"] for cell in result["cells"] if cell["device"] == "gpu"}
    assert on_gpu == set(OPERATIONS)
    assert [cell for cell in result["cells"] if cell["status"] != "ok"] == []


def test_bench_measures_every_operation(simulated):
    found = simulated().run("bench", "--site=test", "--max-bytes=8", "--json").json["measurements"]
    assert [(m["operation"], m["status"], m["detail"]) for m in found] == [
        (operation, "ok", "") for operation in TIMED_OPERATIONS
    ]


def test_bench_says_that_its_ranks_see_no_gpu(simulated):
    assert (
        "see no GPU" in simulated(SIMULATED_DEVICES="0").run("bench", "--site=test", code=7).stderr
    )


@pytest.mark.parametrize(
    ("setting", "code", "cause"),
    [
        ("SIMULATED_MPI=unaware", 6, "that it has no simulated support"),
        ("SIMULATED_MPI=claims", 6, "reports simulated support, but crashed when it was given GPU"),
        ("TORCH_MPI_GPU_AWARE=0", 6, "copied its tensors through host memory"),
        ("SIMULATED_DEVICES=0", 7, "none is in reach"),
    ],
)
def test_the_proof_fails_with_its_cause(simulated, setting, code, cause):
    kit = simulated(**dict([setting.split("=")]))
    assert cause in " ".join(kit.run("smoke", "--site=test", code=code).text.split())


def test_upstreams_backend_fails_on_a_busy_device_without_the_guard(simulated):
    kit = simulated("source")
    shutil.copy(HERE / "without_guard.py", kit.packages)
    (kit.packages / "without_guard.pth").write_text("import without_guard\n")
    table = table_on_the_gpu(kit)
    operations = ("allreduce", "broadcast", "scatter", "allgather", "send_recv", "recv_any_source")
    assert {table[operation] for operation in operations} == {"wrong"}
    said = " ".join(kit.run("smoke", "--site=test", code=6).text.split())
    assert "The MPI backend does not wait for the GPU" in said


def test_upstreams_backend_passes_behind_the_guard(simulated):
    """Even if it returns while a copy of its result is still queued."""
    kit = simulated("source", SIMULATED_MPI="aware-late")
    assert kit.run("smoke", "--site=test", "--json").json["proof"]["device"] == "simulated"
    assert set(table_on_the_gpu(kit).values()) == {"ok"}
