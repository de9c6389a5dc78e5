"""The proof: two ranks, started by the site's launcher, sum tensors exactly."""

from __future__ import annotations

from typing import Any, Literal

from buildkit import shipped
from buildkit.errors import CommandError, ProofError, ProofUnavailableError
from buildkit.gpu import gpu_vendor
from buildkit.launch.detection import find_launcher
from buildkit.launch.variables import needed_by_ranks
from buildkit.launch.world import wrong_world
from buildkit.machine.environment import Environment
from buildkit.payload.ranks import marked_lines
from buildkit.process import Runner
from buildkit.schedulers.allocation import current_allocation
from buildkit.site.model import Launch
from buildkit.store.builds import Build
from buildkit.store.runs import Proof

_SIZES = [8, 64 * 1024 * 1024]


def smoke(
    build: Build, launch: Launch, environment: Environment, runner: Runner, *, gpus_here: int
) -> Proof:
    lock = build.record.lock
    vendor = gpu_vendor(lock.site)
    on_gpu = vendor is not None
    allocation = current_allocation(environment.environ)
    if on_gpu and not gpus_here and not allocation:
        raise ProofUnavailableError("The site has GPUs, and none is in reach here.")
    launcher = find_launcher(launch, lock.toolchain.mpi, environment)
    if launcher.needs_allocation and not allocation:
        raise ProofUnavailableError(
            f"{launcher.path} needs an allocation, and this shell is not in one."
        )
    needed = needed_by_ranks(runner.env, launch)
    program = [str(build.python), "-I", "-B", str(shipped.PAYLOAD / "run.py"), "allreduce"]
    command = [*launcher.two_ranks(allocation, needed), *program, "gpu" if on_gpu else "cpu"]
    command += [lock.toolchain.mpi.library, lock.site.gpu.vendor] if on_gpu else []
    reports: list[dict[str, Any]] = []
    done = runner.run(
        command,
        timeout=launch.timeout,
        on_line=lambda line: reports.extend(marked_lines(line)),
        check=False,
    )
    if blind := sorted({report["host"] for report in reports if report.get("no_gpu")}):
        raise ProofUnavailableError(f"The ranks on {', '.join(blind)} see no GPU.")
    if refusing := sorted({r["host"] for r in reports if r.get("gpu_aware") == "no"}):
        # On a GH200 the host can read the GPU's memory, so even this MPI may sum correctly.
        mpi = lock.toolchain.mpi
        raise ProofError(
            f"The MPI ({mpi.flavor} {mpi.version}) reports on {', '.join(refusing)} that it has no "
            f"{lock.site.gpu.vendor} support.",
            fix="Use a GPU-aware build of the MPI, and turn its GPU support on in launch.env: "
            f"{mpi.family.gpu_switch_advice}.",
        )
    if done.timed_out:
        raise CommandError(
            f"The two ranks did not finish within {launch.timeout} s.",
            fix="If they were only slow to start, raise launch.timeout.",
            output=done.output,
        )
    done.checked()
    device = vendor.torch_device if vendor else "cpu"
    judge_ranks(reports, device, launcher.path)
    return Proof(
        device=lock.site.gpu.vendor if on_gpu else "cpu",
        placement=_placement(reports),
        hosts=[report["host"] for report in reports],
        command=command,
        seconds={entry["bytes"]: entry["seconds"] for entry in reports[0]["sums"]},
        gpu_aware=_gpu_aware(reports) if on_gpu else None,
    )


def _gpu_aware(reports: list[dict[str, Any]]) -> Literal["yes", "unknown"]:
    return "yes" if all(report["gpu_aware"] == "yes" for report in reports) else "unknown"


def judge_ranks(reports: list[dict[str, Any]], device: str, launcher: str) -> None:
    if listed := wrong_world(((report["rank"], report["ranks"]) for report in reports), 2):
        raise ProofError(
            f"{launcher} exited with status 0, but started {listed}, not ranks 0 and 1 of 2.",
            fix="Use the launcher of the build's own MPI. Under srun, choose its start-up "
            "protocol in launch.args: --mpi=pmi2 or --mpi=pmix.",
        )
    for report in reports:
        sums = {entry["bytes"]: entry for entry in report["sums"]}
        for size in _SIZES:
            if not (size in sums and sums[size]["exact"] and sums[size]["device"] == device):
                raise ProofError(
                    f"Rank {report['rank']} got a wrong sum for {size:,} bytes on {device}.",
                    fix="Try without the tuning in launch.env. If the sum stays wrong, report it "
                    "to whoever provides the MPI.",
                )


def _placement(reports: list[dict[str, Any]]) -> str:
    first, second = reports
    if first["host"] != second["host"]:
        return "two nodes"
    if first["gpu"] is None:
        return "one node"
    return "one shared GPU" if first["gpu"] == second["gpu"] else "two GPUs"
