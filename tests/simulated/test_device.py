"""The backend, the proof, `smoke --full` and `bench` on the SIMULATED device, under Open MPI."""

import shutil

import pytest

from buildkit import shipped
from buildkit.bench.benchmark import TIMED_OPERATIONS
from buildkit.bench.matrix import OPERATIONS
from buildkit.payload.ranks import marked_lines
from tests.simulated.conftest import HERE
from tests.simulated.programs import ALL, THROUGH_HOST, assert_passed, launch_checks

pytestmark = pytest.mark.xdist_group("real-torch")


def gpu_cells(kit):
    """Runs the program of `smoke --full` on float32 alone. Gives each operation's answers."""
    cells = [f"{operation}/float32/gpu" for operation in OPERATIONS if operation != "barrier"]
    program = [shipped.PAYLOAD / "run.py", "collectives.matrix", 300, *cells]
    answers = {}
    for line in marked_lines(kit.run("launch", "--site=test", "--", "python", *program).stdout):
        if "cell" in line:
            answers.setdefault(line["cell"].split("/")[0], set()).add(
                line["detail"] or line["status"]
            )
    return answers


@pytest.mark.parametrize("env", [{}, THROUGH_HOST], ids=["direct", "through the host"])
def test_the_backends_programs_pass(simulated, env):
    assert_passed(launch_checks(simulated(), "simulated", ALL, env=env))


def test_the_proof_and_the_full_table_pass(simulated):
    result = simulated().run("smoke", "--site=test", "--full", "--json").json
    proof = result["proof"]
    assert (proof["device"], proof["placement"], proof["gpu_aware"]) == (
        "simulated",
        "two GPUs",
        "yes",
    )
    assert {cell["operation"] for cell in result["cells"] if cell["device"] == "gpu"} == {
        *OPERATIONS
    }
    assert [cell for cell in result["cells"] if cell["status"] != "ok"] == []


def test_bench_measures_every_operation(simulated):
    found = simulated().run("bench", "--site=test", "--max-bytes=8", "--json").json["measurements"]
    assert [(m["operation"], m["status"], m["detail"]) for m in found] == [
        (operation, "ok", "") for operation in TIMED_OPERATIONS
    ]


@pytest.mark.parametrize(
    ("setting", "code", "cause"),
    [
        ("SIMULATED_MPI=unaware", 6, "that it has no simulated support"),
        ("SIMULATED_MPI=claims", 6, "reports simulated support, but crashed when it was given GPU"),
        ("TORCH_MPI_GPU_AWARE=0", 6, "copied its tensors through host memory"),
        ("SIMULATED_DEVICES=0", 7, "see no GPU"),
    ],
)
def test_the_proof_fails_with_its_cause(simulated, setting, code, cause):
    kit = simulated(**dict([setting.split("=")]))
    assert cause in " ".join(kit.run("smoke", "--site=test", code=code).text.split())


def test_upstreams_backend_fails_on_a_busy_device_without_the_guard(simulated):
    kit = simulated("source")
    shutil.copy(HERE / "without_guard.py", kit.packages)
    (kit.packages / "without_guard.pth").write_text("import without_guard\n")
    print(gpu_cells(kit))
    said = " ".join(kit.run("smoke", "--site=test", code=6).text.split())
    assert "The MPI backend does not wait for the GPU" in said
    assert 0


def test_upstreams_backend_passes_behind_the_guard(simulated):
    """Even if it returns while a copy of its result is still queued."""
    kit = simulated("source", SIMULATED_MPI="aware-late")
    assert kit.run("smoke", "--site=test", "--json").json["proof"]["device"] == "simulated"
    assert set().union(*gpu_cells(kit).values()) == {"ok"}
