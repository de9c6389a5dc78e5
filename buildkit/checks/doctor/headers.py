"""Checks that the compile will find the right GPU and MPI headers, which CMake does not check."""

from __future__ import annotations

import re
from pathlib import Path

from buildkit.checks.doctor.context import CheckContext, compile_runner
from buildkit.checks.doctor.probes import (
    COMPILE_SECONDS,
    cxx_compiler,
    include_flags,
    run_compiler,
    scratch,
)
from buildkit.checks.doctor.verdict import Verdict, not_tested
from buildkit.lock.without_mpi import without_mpi_headers
from buildkit.process import Runner

#: This header includes the GPU math libraries' headers, and every PyTorch release has it.
_USES_MATH = "aten/src/ATen/cuda/CUDAContext.h"


def gpu_headers(ctx: CheckContext) -> Verdict | None:
    """Missing headers are only a warning before `fetch`, since the source may not need them."""
    source = ctx.source
    if not ctx.vendor or not ctx.is_full or (source.project and source.read(_USES_MATH) is None):
        return None
    toolkit = ctx.toolkit
    probe = scratch(ctx) / "math_headers.cpp"
    names = ctx.vendor.math_headers.split()
    probe.write_text("".join(f'#if !__has_include(<{n}>)\nlacks "{n}"\n#endif\n' for n in names))
    folders = include_flags([f"{toolkit.sysroot}/include"])
    done = run_compiler(ctx, [*cxx_compiler(ctx), *folders, "-E", "-P", probe])
    if not done.ok:
        raise not_tested("It needs a working C++ compiler.")
    if missing := re.findall(r'^lacks "(.+)"', done.stdout, re.MULTILINE):
        homes = " or ".join(filter(None, [toolkit.home, toolkit.math_home]))
        detail = (
            f"PyTorch includes {', '.join(missing)}, which the compiler does not find in {homes}."
        )
        return Verdict("fail" if source.project else "warn", detail, ctx.vendor.math_headers_fix)
    return Verdict("pass", "The compiler finds the headers of the GPU's math libraries.")


def mpi_header(ctx: CheckContext) -> Verdict | None:
    """CMake names the MPI's folder with -isystem, which comes after CPATH and every -I."""
    if not ctx.is_full:
        return None
    wanted, folder = Path(ctx.mpi.header), scratch(ctx) / "mpi-include"
    folder.mkdir()
    (folder / "mpi.h").touch()
    (folder / "probe.cpp").write_text("#include <mpi.h>\n")
    runner = Runner(without_mpi_headers(compile_runner(ctx).env, ctx.mpi))
    # -MM leaves out the headers of -isystem folders, so it lists only an mpi.h that came first.
    command = [*cxx_compiler(ctx), f"-isystem{folder}", "-MM", "-MG", f"{folder}/probe.cpp"]
    done = runner.capture(command, timeout=COMPILE_SECONDS, check=False)
    words = re.split(r"(?<!\\)\s+", done.stdout)
    first = next((Path(w.replace("\\ ", " ")) for w in words if w.endswith("/mpi.h")), None)
    if first and first.read_bytes() != wanted.read_bytes():
        return Verdict(
            "fail",
            f"The compile would read {first} instead of {wanted}.",
            f"Take {first.parent} off CPATH and CXXFLAGS. If a module puts it there, remove that "
            "module from `modules`, or add `unload NAME` after the module that loads it.",
        )
    if not done.ok:
        raise not_tested("It needs a working C++ compiler.")
    return Verdict("pass", f"No other mpi.h comes before {wanted}.")
