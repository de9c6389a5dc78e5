"""Checks of the source tree against the site. Most can be answered only after `fetch`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from buildkit.checks.doctor.context import CheckContext, compile_runner, rank_runner
from buildkit.checks.doctor.known_source import torch_release
from buildkit.checks.doctor.minimums import unmet_minimums
from buildkit.checks.doctor.verdict import Status, Verdict, VerdictError, combine, not_tested
from buildkit.errors import SourceError
from buildkit.gpu.official_builds import official_toolkits
from buildkit.machine.environment import Environment
from buildkit.mpi.openmpi import declares_support
from buildkit.source.backend_choice import (
    readable_patches,
    refuse_backend,
    wanted_backend,
    why_unsupported,
)
from buildkit.source.build_downloads import find_build_downloads
from buildkit.source.project import names_of

_PROCESS_GROUP = "torch/csrc/distributed/c10d/ProcessGroupMPI.cpp"
_GPU_CHECK = "cudaAwareMpiCheck"


def _not_fetched() -> VerdictError:
    return not_tested("It needs the source. `build` checks it after fetching.")


def submodules(ctx: CheckContext) -> Verdict | None:
    source = ctx.site.source
    if not ctx.is_full or not (source.path or source.archive):  # `fetch` gets git's submodules.
        return None
    if source.archive:
        if re.search(r"github\.com/.*/(archive|tarball|zipball)/|//codeload\.", source.archive):
            detail = "GitHub's automatic archives hold no submodules."
            return Verdict("fail", detail, "Use source.git, or the archive attached to a release.")
        return None
    if not ctx.source.project:
        raise _not_fetched()
    if empty := list(_empty_submodules(Path(source.location))):
        names = ", ".join(str(path.relative_to(source.location)) for path in empty[:3])
        more = f" and {len(empty) - 3} more" if len(empty) > 3 else ""
        fix = f"Run `git submodule update --init --recursive` in {source.location}."
        return Verdict("fail", f"Submodules are empty: {names}{more}.", fix)
    return Verdict("pass", "No submodule is empty.")


def _empty_submodules(root: Path) -> Iterator[Path]:
    listing = root / ".gitmodules"
    text = listing.read_text(errors="replace") if listing.is_file() else ""
    for name in re.findall(r"^\s*path\s*=\s*(\S.*?)\s*$", text, re.MULTILINE):
        # git leaves an empty folder for an unfetched submodule. A missing folder was removed on
        # purpose, as in Debian's tree.
        if (folder := root / name).is_dir() and folder.resolve() != root.resolve():
            yield from _empty_submodules(folder) if any(folder.iterdir()) else [folder]


def hipify(ctx: CheckContext) -> Verdict | None:
    if not ctx.is_full or not ctx.vendor:
        return None
    if not ctx.source.project:
        raise _not_fetched()
    if ctx.vendor.needs_hipify and ctx.source.read("tools/amd_build/build_amd.py") is None:
        detail = "The source has no tools/amd_build/build_amd.py, which ROCm builds need."
        return Verdict("fail", detail, "Use a complete PyTorch tree.")
    if ctx.source.read("c10/hip/HIPStream.h") is not None:
        return Verdict(
            "warn",
            "The source was hipified in place before, which rewrites its CUDA code.",
            "Use a clean checkout: for ROCm, `build` hipifies its own copy.",
        )
    return Verdict("pass", "The source is not hipified yet.")


def toolkit_range(ctx: CheckContext) -> Verdict | None:
    if not ctx.vendor:
        return None
    toolkit = ctx.toolkit
    if not (release := torch_release(ctx.site, ctx.source)):
        raise _not_fetched()
    if not (official := official_toolkits(release, ctx.vendor)):
        raise not_tested(f"buildkit does not know which toolkits PyTorch {release} supports.")
    ours, oldest, newest = (
        Version(v).release[:2] for v in (toolkit.version, official[0], official[-1])
    )
    detail = f"PyTorch {release} is released for {ctx.vendor} {', '.join(official)}"
    if oldest <= ours <= newest:
        return Verdict("pass", f"{detail}, and this is {toolkit.version}.")
    fix = "Load one of those, or change source.ref. `build` refuses one below the source's minimum."
    return Verdict("warn", f"{detail}, and {toolkit.version} is outside that range.", fix)


def gpu_refusal(ctx: CheckContext) -> Verdict | None:
    """Before 2.12, upstream's MPI backend accepts GPU tensors only with a CUDA-aware Open MPI."""
    if not ctx.vendor:
        return None
    mpi, source = ctx.mpi, ctx.source
    patches = list(readable_patches(ctx.site, source.release))
    can_be_ours = not ctx.is_full or not why_unsupported(source.release, source.project)
    if can_be_ours and wanted_backend(ctx.site, patches) == "buildkit":
        return Verdict("pass", f"buildkit's backend is used, and it does not call {_GPU_CHECK}.")
    if any(_GPU_CHECK in patch.text for patch in patches):
        return Verdict("pass", f"A patch replaces PyTorch's {_GPU_CHECK}.")
    text = source.read(_PROCESS_GROUP) or ""
    body = re.search(rf"bool {_GPU_CHECK}\(\) \{{(.*?)^\}}", text, re.DOTALL | re.MULTILINE)
    is_upstream = re.search(r"github\.com.pytorch/pytorch", ctx.site.source.location)
    is_old_upstream = is_upstream and source.release and not source.is_at_least("2.12")
    if not body and source.project:
        raise not_tested(f"The source has no {_GPU_CHECK} to read.")
    if not body and not is_old_upstream:
        raise _not_fetched()
    code = re.sub(r"//.*", "", body[1]) if body else "return false"
    if "return false" not in code or declares_support(mpi, "cuda"):
        return Verdict("pass", f"{_GPU_CHECK} allows GPU tensors with {mpi.flavor}.")
    switch = "MPICH_GPU_SUPPORT_ENABLED"
    detail = f"This PyTorch's {_GPU_CHECK} refuses GPU tensors under {mpi.flavor} {mpi.version}."
    if switch in code and mpi.family.lineage == "MPICH":
        if rank_runner(ctx).env.get(switch) == "1":
            return Verdict("pass", f"{_GPU_CHECK} accepts {switch}=1.")
        return Verdict("warn", detail, f"Set {switch} to 1 in launch.env.")
    is_known = set(re.findall(r"\b(?:MPIX?_\w+|getenv|get_env|check_env)", code)) == {
        "MPIX_CUDA_AWARE_SUPPORT",
        "MPIX_Query_cuda_support",
    }
    status: Status = "fail" if is_known else "warn"
    fix = "Build Ohio State's fork, or use an Open MPI with CUDA."
    return Verdict(status, detail, fix + " Or set build.backend to buildkit." * can_be_ours)


def cmake(ctx: CheckContext) -> Verdict | None:
    if not ctx.is_full:
        return None
    if not (project := ctx.source.project):
        raise _not_fetched()
    runner = compile_runner(ctx)
    policy = "CMAKE_POLICY_VERSION_MINIMUM"
    if not runner.env.get(policy):
        detail = f"Without {policy}, CMake 4 refuses several of PyTorch's vendored projects."
        return Verdict("warn", detail, f"Remove {policy} from build.env.")
    if "cmake" in names_of([*project.build_requirements(), *ctx.site.build.requires]):
        return Verdict("pass", "The build installs the CMake that the source asks for.")
    fix = "Add cmake to build.requires, which installs a recent one for the compile."
    program = Environment({}, {"PATH": runner.env["PATH"]}).which("cmake")
    output = (
        runner.capture([program, "--version"], timeout=20, check=False).stdout if program else ""
    )
    if not (found := re.search(r"\d+\.\d+(\.\d+)?", output)):
        return Verdict(
            "fail",
            "This machine has no CMake, and the source's build requirements do not include one.",
            fix,
        )
    if fault := next(unmet_minimums(ctx.host_probe, project, {"CMake": found[0]}), None):
        patches = readable_patches(ctx.site, ctx.source.release)
        is_patched = any("cmake_minimum_required" in patch.text for patch in patches)
        return replace(fault, status="warn") if is_patched else fault
    return Verdict("pass", f"CMake {found[0]}, {program}")


def downloads(ctx: CheckContext) -> Verdict | None:
    """Warns about downloads in PyTorch's own build that `fetch` cannot make in advance."""
    if not ctx.is_full or not (ctx.offline or ctx.site.scheduler):
        return None
    env = compile_runner(ctx).env
    if not ctx.offline and (env.get("https_proxy") or env.get("HTTPS_PROXY")):
        return Verdict("pass", "The compile has a proxy for its downloads.")

    if not ctx.source.project:
        raise _not_fetched()
    toolkit = ctx.host_probe.toolkit.version if ctx.host_probe.toolkit else None
    wanted = find_build_downloads(ctx.source.read, env, toolkit).left_to_compile
    verdicts = (
        Verdict("warn", f"The compile downloads {name}, so it needs a network or a proxy.", fix)
        for name, fix in wanted.items()
    )
    return combine(verdicts, "`fetch` downloads everything that the compile is known to need.")


def backend(ctx: CheckContext) -> Verdict | None:
    if ctx.is_full and ctx.site.build.backend != "buildkit":
        return None  # Any source can be built with its own backend.
    release = torch_release(ctx.site, ctx.source)
    try:
        refuse_backend(ctx.site, release, ctx.source.project)
    except SourceError as error:
        return Verdict("fail", error.message, error.fix)
    if not release:
        raise not_tested("PyTorch's release is not known yet. `fetch` checks it.")
    return Verdict("pass", f"PyTorch {release} is new enough for the MPI backend's wheel.")
