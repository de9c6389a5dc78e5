"""Checks of the GPU toolkit, its libraries, and the MPI's support for it."""

import re
from pathlib import Path

from buildkit.checks.doctor.context import CheckContext, gpus_here, rank_runner
from buildkit.checks.doctor.probes import (
    PROBES,
    c_compiler,
    failure,
    flags,
    include_flags,
    run_as_rank,
    run_compiler,
    scratch,
)
from buildkit.checks.doctor.verdict import Verdict, not_tested
from buildkit.gpu.health import REPAIR, gpu_fault
from buildkit.gpu.models import archs_of_models
from buildkit.mpi.recipe import offer_to_build
from buildkit.schedulers.allocation import find_cluster
from buildkit.schedulers.base import Cluster
from buildkit.site.variables import UNEXPANDED


def _archs(ctx: CheckContext) -> tuple[str, ...]:
    if any(UNEXPANDED.search(arch) for arch in ctx.site.gpu.archs):
        raise not_tested("A variable in gpu.archs is not set.")
    return ctx.site.gpu.archs


def runtime_flags(ctx: CheckContext) -> tuple[list[str], list[str]]:
    """Returns the compile flags and link flags for a C program that calls the GPU runtime."""
    found = ctx.toolkit
    compiling = [f"-DPROBE_{found.vendor.upper()}", *include_flags([f"{found.sysroot}/include"])]
    compiling += found.gpu.runtime_flags
    return compiling, [*(f"-L{lib}" for lib in found.lib_dirs), f"-l{found.gpu.runtime}"]


def toolkit(ctx: CheckContext) -> Verdict | None:
    ctx.report_missing("gpu", "toolkit")
    if not ctx.vendor:
        return None
    found = ctx.toolkit
    return Verdict("pass", f"{found.vendor} {found.version} in {found.home}")


def gpu_compile(ctx: CheckContext) -> Verdict | None:
    if not ctx.vendor or not ctx.is_full:  # The backend strategy compiles no GPU kernels.
        return None
    found, archs = ctx.toolkit, _archs(ctx)
    compiler = found.compiler.path

    def ask_compiler(option: str) -> str:
        return run_compiler(ctx, [compiler, option]).stdout

    def cxx() -> str:
        return ctx.need(ctx.host_probe.cxx, "the C++ compiler").path

    if unsupported := found.gpu.unsupported_archs(archs, found.version, ask_compiler):
        return Verdict("fail", *unsupported)
    options = found.gpu.kernel_flags(archs, cxx, lambda variable: flags(ctx, variable))
    command = [compiler, *options, "-std=c++17", "-c", str(PROBES / "kernel.cu"), "-o", "kernel.o"]
    title = f"{Path(compiler).name} {found.version}"
    if not (done := run_compiler(ctx, command)).ok:
        fix = "Check that the toolkit (gpu.home) supports gpu.archs and compilers.cxx."
        return failure(ctx, done, f"{title} cannot compile a kernel for {', '.join(archs)}", fix)
    return Verdict("pass", f"{title} compiles a kernel for {', '.join(archs)}.")


def gpu_archs(ctx: CheckContext) -> Verdict | None:
    if not ctx.vendor:
        return None
    archs, here = _archs(ctx), list(dict.fromkeys(gpus_here(ctx)))
    proves_here = ctx.will_prove and not ctx.is_login_node
    if proves_here and not here and (fault := gpu_fault(ctx.vendor, ctx.host_probe.environment)):
        return Verdict("fail", fault, f"{REPAIR} To compile without a proof, add --until install.")
    holder = "This host"
    if not here and (cluster := _proof_partition(ctx)):
        holder, here = f"Partition {cluster.partition}", archs_of_models(cluster.gpu_models)
    if not here:
        raise not_tested("This host shows no GPU.", "Run `doctor` on a GPU node.")
    if lacking := [gpu for gpu in here if not any(ctx.vendor.runs_on(arch, gpu) for arch in archs)]:
        detail = f"{holder}'s GPU is {', '.join(lacking)}, and gpu.archs is {', '.join(archs)}."
        return Verdict(
            "warn", detail, f"To run on that GPU, add {', '.join(lacking)} to gpu.archs."
        )
    return Verdict("pass", f"{holder}'s GPU is {', '.join(here)}, which gpu.archs covers.")


def _proof_partition(ctx: CheckContext) -> Cluster | None:
    """What the scheduler says of the nodes that will prove the build, if the site names them."""
    scheduler = ctx.site.scheduler
    if not scheduler or not (wanted := scheduler.settings("prove").partition):
        return None
    cluster = find_cluster(ctx.host_probe.environment, wanted)
    return cluster if cluster and cluster.partition == wanted else None


def _ucx_info(ctx: CheckContext) -> str:
    ucx = ctx.host_probe.environment.which("ucx_info")
    return rank_runner(ctx).capture([ucx, "-v"], timeout=10, check=False).stdout if ucx else ""


def gpu_aware(ctx: CheckContext) -> Verdict | None:
    """Looks for signs of GPU support in the MPI, and at worst warns.

    Only the gpu-allreduce check is conclusive. On a GH200 the CPU can read GPU memory, so even an
    MPI without GPU support may work.
    """
    if not (vendor := ctx.vendor):
        return None
    mpi, env = ctx.mpi, rank_runner(ctx).env
    title = f"{mpi.flavor} {mpi.version} in {mpi.home}"
    if not mpi.family.is_built_for(mpi, vendor, lambda: _ucx_info(ctx)):
        fix = f"Point `mpi` at one built for {vendor}. {ctx.site.mpi.obtain}".strip()
        fix += " " + offer_to_build(ctx.site.mpi)
        return Verdict("warn", f"{title} shows no sign of {vendor} support.", fix)
    switches = ("MPIR_CVAR_ENABLE_GPU", "MVP_ENABLE_GPU", f"OMPI_MCA_opal_{vendor}_support")
    off = [name for name in mpi.family.gpu_switches(mpi, vendor) if env.get(name) != "1"]
    off += [name for name in switches if env.get(name, "").lower() in ("0", "false", "no")]
    if off:
        fix = f"Set {' and '.join(off)} to 1 in launch.env."
        return Verdict("warn", f"{title} has its GPU support switched off.", fix)
    return Verdict("pass", f"{title} is built for {vendor}.")


def libraries(ctx: CheckContext) -> Verdict | None:
    ctx.report_missing(*ctx.site.libraries)
    if not ctx.site.libraries:
        return None
    found = {
        name: ctx.need(ctx.host_probe.libraries.get(name), "the modules and variables")
        for name in ctx.site.libraries
    }
    return Verdict("pass", ", ".join(f"{name} in {lib.lib_dir}" for name, lib in found.items()))


def nccl(ctx: CheckContext) -> Verdict | None:
    if not ctx.site.nccl or not ctx.vendor:
        return None
    found = ctx.need(ctx.host_probe.libraries.get("nccl"), "NCCL's header and library")
    name = ctx.vendor.nccl_name
    library = f"{found.lib_dir}/lib{name}.so"
    fix = "Set nccl.home, or nccl.include and nccl.lib, to one installation."
    command = [*c_compiler(ctx), f"-I{found.include_dir}", *runtime_flags(ctx)[0]]
    command += [str(PROBES / "nccl_version.c"), "-o", "nccl", library]
    done = run_compiler(ctx, [*command, "-Wl,--allow-shlib-undefined"])
    done = run_as_rank(ctx, [scratch(ctx) / "nccl"]) if done.ok else done
    if not (codes := re.search(r"BUILDKIT (\d+) (\d+)", done.stdout)):
        return failure(ctx, done, f"{library} did not report its version", fix, "warn")
    declared, loaded = _nccl_version(int(codes[1])), _nccl_version(int(codes[2]))
    if declared != loaded:
        # PyTorch's CMake stops if NCCL's header and library differ, but does not check RCCL.
        return Verdict(
            "fail" if ctx.is_full and not ctx.vendor.toolkit_has_nccl else "warn",
            f"{name}.h in {found.include_dir} is {declared}, and the library is {loaded}.",
            f"{fix} Keep other copies off LD_LIBRARY_PATH in launch.env.",
        )
    return Verdict("pass", f"{name}.h and {library} are both {declared}.")


def _nccl_version(code: int) -> str:
    scale = 10000 if code >= 10000 else 1000  # NCCL changed its version encoding in 2.9.
    return f"{code // scale}.{code % scale // 100}.{code % 100}"
