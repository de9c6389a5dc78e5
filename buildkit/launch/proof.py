"""The proof: two ranks, started by the site's launcher, sum tensors exactly."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from buildkit import shipped
from buildkit.errors import CommandError, ProofError, ProofUnavailableError
from buildkit.gpu import gpu_vendor
from buildkit.gpu.base import GpuVendor
from buildkit.launch.detection import find_launcher
from buildkit.launch.variables import needed_by_ranks
from buildkit.launch.world import wrong_world
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.mpi.recipe import offer_to_build
from buildkit.payload.ranks import marked_lines
from buildkit.process import Completed, Runner
from buildkit.schedulers.allocation import current_allocation
from buildkit.site.model import Launch
from buildkit.store.builds import Build
from buildkit.store.runs import Proof

_SIZES = [8, 64 * 1024 * 1024]
#: What the host gets when it reads or writes GPU memory, itself or through the kernel.
_BAD_POINTER = re.compile("Segmentation fault|Bus error|Bad address")


def smoke(
    build: Build,
    launch: Launch,
    environment: Environment,
    runner: Runner,
    *,
    gpus_here: int,
    on_torch: Callable[[dict[str, Any]], None] | None = None,
) -> Proof:
    """With `on_torch`, each rank also describes the torch that it imported."""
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
    module = "describe_and_allreduce" if on_torch else "allreduce"
    program = [str(build.python), "-I", "-B", str(shipped.PAYLOAD / "run.py"), module]
    command = [*launcher.two_ranks(allocation, needed), *program, "gpu" if on_gpu else "cpu"]
    command += [lock.toolchain.mpi.library, vendor.mpi_query] if vendor else []
    reports: list[dict[str, Any]] = []
    done = runner.run(
        command,
        timeout=launch.timeout,
        on_line=lambda line: reports.extend(marked_lines(line)),
        check=False,
    )
    for report in reports:
        if on_torch and "torch" in report:
            on_torch(report["torch"])
    if blind := _hosts(report for report in reports if report.get("no_gpu")):
        raise ProofUnavailableError(f"The ranks on {blind} see no GPU.")
    if vendor:
        _refuse_unaware_mpi(reports, done, lock, vendor)
    # A source's backend may crash or hang in what it lacks. That comes after the proof's sums.
    tried = [report["trying"] for report in reports if "trying" in report]
    works = [report["works"] for report in reports if report.get("works")]
    if len(tried) == sum("works" in report for report in reports):
        if done.timed_out:
            raise CommandError(
                f"The two ranks did not finish within {launch.timeout} s.",
                fix="If they were only slow to start, raise launch.timeout.",
                output=done.output,
            )
        done.checked()
    ranks = judge_ranks(reports, vendor.torch_device if vendor else "cpu", launcher.path)
    return Proof(
        device=vendor.name if vendor else "cpu",
        placement=_placement(ranks),
        hosts=[report["host"] for report in ranks],
        command=command,
        seconds={entry["bytes"]: entry["seconds"] for entry in ranks[0]["sums"]},
        gpu_aware=_gpu_aware(ranks) if on_gpu else None,
        lacks=sorted({feature for feature in tried if works.count(feature) < 2}),
    )


def _hosts(reports: Iterable[dict[str, Any]]) -> str:
    return ", ".join(sorted({report["host"] for report in reports}))


def _refuse_unaware_mpi(
    reports: list[dict[str, Any]], done: Completed, lock: LockFile, vendor: GpuVendor
) -> None:
    mpi = lock.toolchain.mpi
    name = f"The MPI ({mpi.flavor} {mpi.version})"
    fix = (
        "Use a GPU-aware build of the MPI, and turn its GPU support on in launch.env: "
        f"{mpi.family.gpu_switch_advice}."
    )
    fix += "" if lock.site.mpi.build else f" {offer_to_build(lock.site.mpi)}"
    if refusing := _hosts(report for report in reports if report.get("gpu_aware") == "no"):
        # On a GH200 the host can read the GPU's memory, so even this MPI may sum correctly.
        raise ProofError(f"{name} reports on {refusing} that it has no {vendor} support.", fix=fix)
    started = [report for report in reports if report.get("host_sum")]
    has_ended = any("sums" in report for report in reports)
    if started and not has_ended and _BAD_POINTER.search(done.output):
        claim = f"reports {vendor} support, but " if _gpu_aware(started) == "yes" else ""
        raise ProofError(
            f"{name} {claim}crashed when it was given GPU memory. It did sum host memory.",
            fix=fix,
        )


def _gpu_aware(reports: list[dict[str, Any]]) -> Literal["yes", "unknown"]:
    return "yes" if all(report["gpu_aware"] == "yes" for report in reports) else "unknown"


def judge_ranks(reports: list[dict[str, Any]], device: str, launcher: str) -> list[dict[str, Any]]:
    """Returns each rank's report of its sums, if they prove the build."""
    ranks = [report for report in reports if "sums" in report]
    if listed := wrong_world(((report["rank"], report["ranks"]) for report in ranks), 2):
        raise ProofError(
            f"{launcher} exited with status 0, but started {listed}, not ranks 0 and 1 of 2.",
            fix="Use the launcher of the build's own MPI. Under srun, choose its start-up "
            "protocol in launch.args: --mpi=pmi2 or --mpi=pmix.",
        )
    for report in ranks:
        _judge_sums(report, device)
    for report in ranks:
        if stream := next((late["stream"] for late in report["late"] if not late["exact"]), None):
            raise ProofError(
                f"Rank {report['rank']} got a wrong sum while the GPU was still computing its "
                f"input on {stream}. The MPI backend does not wait for the GPU, so training would "
                "get wrong gradients.",
                fix="Run `build` again, with build.backend set to buildkit.",
            )
    return ranks


def _judge_sums(report: dict[str, Any], device: str) -> None:
    rank = f"Rank {report['rank']}"
    if report["device"] != device:
        raise ProofError(
            f"{rank} summed on {report['device']}, and the build is for {device}.",
            fix="Check that the ranks load this build's torch, and that launch.args and launch.env "
            "give each of them a GPU.",
        )
    exact = [entry["bytes"] for entry in report["sums"] if entry["exact"]]
    if size := next((size for size in _SIZES if size not in exact), None):
        raise ProofError(
            f"{rank} got a wrong sum for {size:,} bytes on {device}.",
            fix="Try without the tuning in launch.env. If the sum stays wrong, report it to "
            "whoever provides the MPI.",
        )
    if report["host_copies"]:
        raise ProofError(
            f"{rank} copied its tensors through host memory, so the MPI never had GPU memory.",
            fix="Use a GPU-aware MPI. If this one is, set TORCH_MPI_GPU_AWARE to 1 in launch.env.",
        )


def _placement(reports: list[dict[str, Any]]) -> str:
    first, second = reports
    if first["host"] != second["host"]:
        return "two nodes"
    if first["gpu"] is None:
        return "one node"
    return "one shared GPU" if first["gpu"] == second["gpu"] else "two GPUs"
