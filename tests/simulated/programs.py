"""The backend's rank programs that take a device, for the simulated one and for a real GPU."""

from buildkit import shipped
from buildkit.bench.matrix import OPERATIONS
from buildkit.payload.ranks import marked_lines
from tests.backend.ranks import PROGRAMS, SHARED_CORES

ALL = ("busy_gpu", "collectives", "concurrency", "random_programs", "training")
THROUGH_HOST = {"TORCH_MPI_GPU_AWARE": "0"}


def launch_checks(kit, device, programs, *, build="", env=None):
    """One launch of two ranks, which prints `ok NAME` for each check that passes."""
    skipped = ["many_groups", "store"] if "concurrency" in programs else []  # They use no tensors.
    skipped += ["sparse"] if device == "simulated" and "collectives" in programs else []
    flags = ["--site=test", "--per-node=2", *([f"--build={build}"] if build else [])]
    flags += [f"--set=launch.env.{name}={value}" for name, value in (env or {}).items()]
    program = [PROGRAMS / "gpu_suite.py", ",".join(programs), 2, f"--device={device}"]
    program += [f"--skip={check}" for check in skipped]
    return kit.run("launch", *flags, "--", "python", *program, code=None, env=SHARED_CORES)


def assert_passed(result):
    assert (result.code, "ok route" in result.stdout) == (0, True), result.text


def table_on_the_gpu(kit):
    """Each operation's status in the program of `smoke --full`, for float32 on the GPU alone.

    The command itself would stop at a failed proof, and takes longer.
    """
    operations = [operation for operation in OPERATIONS if operation != "barrier"]
    cells = [f"{operation}/float32/gpu" for operation in operations]
    program = ["python", shipped.PAYLOAD / "run.py", "collectives.matrix", 300, *cells]
    reports = marked_lines(kit.run("launch", "--site=test", "--", *program).stdout)
    answers = [report for report in reports if "cell" in report]
    assert len(answers) == 2 * len(cells)
    answers.sort(key=lambda answer: answer["status"] != "ok")  # Either rank's fault counts.
    return {answer["cell"].split("/")[0]: answer["status"] for answer in answers}
