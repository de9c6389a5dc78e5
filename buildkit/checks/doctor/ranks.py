"""Checks that two ranks start and sum, on host memory and on a GPU's."""

import re
import resource
from pathlib import Path

from buildkit.checks.doctor.context import CheckContext, gpus_here, once, rank_runner
from buildkit.checks.doctor.gpu import runtime_flags
from buildkit.checks.doctor.mpi_link import compile_allreduce, host_program, link_with_mpi
from buildkit.checks.doctor.probes import RUN_SECONDS, failure, run_as_rank, scratch, spans_nodes
from buildkit.checks.doctor.verdict import Status, Verdict, VerdictError, not_tested
from buildkit.errors import PreflightError
from buildkit.launch.detection import find_launcher
from buildkit.launch.launchers import Launcher
from buildkit.launch.variables import needed_by_ranks
from buildkit.launch.world import wrong_world
from buildkit.mpi.recipe import offer_to_build
from buildkit.process import Completed
from buildkit.site.variables import UNEXPANDED

_REPORT = re.compile(r"BUILDKIT rank (\d+) of (\d+) exact ([01]) threads ([01])")
_IN_A_JOB = "Run `doctor` in a job, such as one from salloc, idev or qsub -I."
_OWN_LAUNCHER = (
    "Set launch.launcher to this MPI's own mpirun. Under srun, choose its start-up protocol in "
    "launch.args from `srun --mpi=list`, such as --mpi=pmi2 or --mpi=pmix."
)
_FABRIC_DEVICES = (("/sys/class/infiniband", "*"), ("/dev", "cxi[0-9]*"))
_ENOUGH_LOCKED_BYTES = 1024**3


@once
def _launcher(ctx: CheckContext) -> Launcher:
    launch = ctx.site.launch
    if any(
        UNEXPANDED.search(text) for text in (launch.launcher, *launch.args, *launch.env.values())
    ):
        raise not_tested("A variable in `launch` is not set.")
    try:
        launcher = find_launcher(launch, ctx.mpi, ctx.host_probe.environment)
    except PreflightError as error:
        # Some sites have their launcher on compute nodes only.
        status: Status = "warn" if ctx.is_login_node else "fail"
        raise VerdictError(Verdict(status, error.message, error.fix)) from None
    if launcher.needs_allocation and not ctx.allocation:
        _check_srun_protocol(ctx, launcher)
        raise not_tested(
            f"{launcher.path} needs an allocation, and this shell is not in one.", _IN_A_JOB
        )
    return launcher


def _check_srun_protocol(ctx: CheckContext, launcher: Launcher) -> None:
    """Warns if srun lacks the chosen start-up protocol. srun can list them without a job."""
    chosen = re.search(r"--mpi[= ](\w+)", " ".join(ctx.site.launch.args))
    if launcher.kind != "srun" or not chosen:
        return
    done = ctx.host_probe.environment.runner().capture(
        [launcher.path, "--mpi=list"], timeout=5, check=False
    )
    offered = re.findall(r"\b(?:none|openmpi|cray_shasta|pmi\w+)(?=,|\s*$)", done.output, re.M)
    if done.ok and offered and not re.search(rf"\b{chosen[1]}\b", done.output):
        detail = f"launch.args asks for --mpi={chosen[1]}, which {launcher.path} does not offer."
        fix = f"Choose one that this MPI supports: {', '.join(dict.fromkeys(offered))}."
        raise VerdictError(Verdict("warn", detail, fix))


def _start_two(ctx: CheckContext, program: Path) -> Completed:
    needed = needed_by_ranks(rank_runner(ctx).env, ctx.site.launch)
    return run_as_rank(ctx, [*_launcher(ctx).two_ranks(ctx.allocation, needed), program])


def _verdict_on_ranks(ctx: CheckContext, done: Completed, memory: str, fix: str) -> Verdict:
    launcher = _launcher(ctx).path
    reports = [tuple(map(int, numbers)) for numbers in _REPORT.findall(done.stdout)]
    seen = [(rank, size) for rank, size, *_ in reports]
    if (listed := wrong_world(seen, 2)) and (done.ok or (0, 1) in seen):
        detail = f"{launcher} started {listed}, not ranks 0 and 1 of 2."
        return Verdict("fail", detail, _OWN_LAUNCHER, done.output)
    if not done.ok:
        # The proof will run elsewhere, on nodes with a fabric and GPUs that this host may lack.
        lacks_gpu = ctx.vendor is not None and not gpus_here(ctx)
        is_other_job = ctx.allocation is not None and not ctx.will_prove
        is_elsewhere = ctx.is_login_node or lacks_gpu or is_other_job
        what = f"Two ranks under {launcher} failed on {memory}"
        return failure(ctx, done, what, fix, "warn" if is_elsewhere else "fail")
    if not all(exact for _, _, exact, _ in reports):
        advice = "Try without the tuning in launch.env. If it stays wrong, tell the MPI's provider."
        return Verdict("fail", f"Two ranks got a wrong sum on {memory}.", advice)
    if not all(threads for *_, threads in reports):
        detail = "The MPI does not grant MPI_THREAD_SERIALIZED, which PyTorch needs."
        return Verdict("fail", detail, "Use an MPI that was built with thread support.")
    nodes = "two nodes" if spans_nodes(ctx) else "one node"
    return Verdict("pass", f"Two ranks under {launcher} summed exactly on {memory} ({nodes}).")


@once
def launch(ctx: CheckContext) -> Verdict:
    _launcher(ctx)  # Reports a missing launcher even if nothing compiles.
    done = _start_two(ctx, host_program(ctx))
    return _verdict_on_ranks(
        ctx, done, "host memory", "Check launch.launcher, launch.args and launch.env."
    )


def gpu_allreduce(ctx: CheckContext) -> Verdict | None:
    if not ctx.vendor:
        return None
    host_program(ctx)
    compiling, linking = runtime_flags(ctx)
    done = compile_allreduce(ctx, "device.o", compiling)
    done = link_with_mpi(ctx, "device.o", "device", linking) if done.ok else done
    if not done.ok:
        what = f"An MPI program does not build with the {ctx.vendor} runtime"
        fix = "Set gpu.home to a complete toolkit, of the version that the MPI was built for."
        return failure(ctx, done, what, fix, "fail" if ctx.is_full else "warn")
    no_gpu = not_tested(
        "The test program compiles and links, but this host has no GPU to run it on.",
        "Run `doctor` on a GPU node.",
    )
    if not gpus_here(ctx) and not spans_nodes(ctx):
        raise no_gpu
    # This waits for the `launch` check, because two srun steps would block each other.
    if launch(ctx).status != "pass":
        raise not_tested("It needs the `launch` check to pass first.", launch(ctx).fix)
    done = _start_two(ctx, scratch(ctx) / "device")
    if "BUILDKIT no GPU" in done.stdout:
        raise no_gpu
    fix = f"Use an MPI built for {ctx.vendor}, and switch its GPU support on in launch.env."
    fix += "" if ctx.mpi.built else " " + offer_to_build(ctx.site.mpi)
    return _verdict_on_ranks(ctx, done, "GPU memory", fix)


def ssh(ctx: CheckContext) -> Verdict | None:
    """Launchers and git start ssh, which loads conda's libcrypto if LD_LIBRARY_PATH has it."""
    runner = rank_runner(ctx)
    path = runner.env.get("LD_LIBRARY_PATH")
    if not path or not (program := ctx.host_probe.environment.which("ssh")):
        return None
    if (done := runner.capture([program, "-V"], timeout=RUN_SECONDS, check=False)).ok:
        return Verdict("pass", f"{program} starts with the site's LD_LIBRARY_PATH.")
    folders = [folder for folder in path.split(":") if any(Path(folder).glob("libcrypto.so*"))]
    return Verdict(
        "warn",
        f"{program} does not start, so mpirun cannot reach other nodes with it: "
        f"{' '.join(done.output.split())[:300]}",
        f"Take {folders[0] if folders else 'the folder with that library'} off LD_LIBRARY_PATH, "
        "or put an ssh that was built for it first on PATH (conda's package is openssh).",
    )


def locked_memory(ctx: CheckContext) -> Verdict | None:
    if not any(any(Path(folder).glob(pattern)) for folder, pattern in _FABRIC_DEVICES):
        return None
    if ctx.is_login_node:
        raise not_tested("This is a login node, and a job has different limits.", _IN_A_JOB)
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if limit == resource.RLIM_INFINITY or limit >= _ENOUGH_LOCKED_BYTES:
        return Verdict("pass", "The fabric can lock the memory that it needs.")
    return Verdict(
        "warn",
        f"Only {limit // 1024:,} kB of memory may be locked, which may be too little for UCX or "
        "libfabric to start.",
        "Run `ulimit -l unlimited` before submitting. If that is refused, ask the site's staff.",
    )
