"""Checks that the compile will find the right headers, which CMake does not check."""

import re
from collections.abc import Mapping
from pathlib import Path

from buildkit.checks.doctor.context import CheckContext, compile_runner
from buildkit.checks.doctor.probes import (
    COMPILE_SECONDS,
    cxx_compiler,
    include_flags,
    run_compiler,
    scratch,
)
from buildkit.checks.doctor.storage import is_whole_pytorch
from buildkit.checks.doctor.verdict import Verdict, not_tested
from buildkit.lock.without_mpi import without_mpi_headers
from buildkit.process import Runner
from buildkit.toolchain.build_variables import is_true

#: This header includes the GPU math libraries' headers, and every PyTorch release has it.
_USES_MATH = "aten/src/ATen/cuda/CUDAContext.h"
_PROTOBUF = "google/protobuf/stubs/common.h"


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
    wanted = Path(ctx.mpi.header)
    first = _ahead_of_isystem(ctx, "mpi.h", without_mpi_headers(compile_runner(ctx).env, ctx.mpi))
    if first and first.read_bytes() != wanted.read_bytes():
        return Verdict(
            "fail",
            f"The compile would read {first} instead of {wanted}.",
            f"Take {first.parent} off CPATH and CXXFLAGS. If a module puts it there, remove that "
            "module from `modules`, or add `unload NAME` after the module that loads it.",
        )
    return Verdict("pass", f"No other mpi.h comes before {wanted}.")


def protobuf(ctx: CheckContext) -> Verdict | None:
    """PyTorch generates code with its own protoc, which only its own headers can compile."""
    env = compile_runner(ctx).env
    is_bundled = is_true(env.get("BUILD_CUSTOM_PROTOBUF", "1"))
    if not (ctx.is_full and is_bundled and is_whole_pytorch(ctx)):
        return None
    if is_true(env.get("USE_SYSTEM_LIBS")):
        return None
    first = _ahead_of_isystem(ctx, _PROTOBUF, env)
    own = ctx.source.read(f"third_party/protobuf/src/{_PROTOBUF}")
    if not first or first.read_text(errors="replace") == own:
        return Verdict("pass", "No other protobuf comes before PyTorch's own.")
    return Verdict(
        "fail" if own else "warn",
        f"The compile would read {first} instead of PyTorch's own protobuf.",
        f"Take {first.parents[3]} off CPATH and CXXFLAGS, or remove the module or the conda "
        "package (libprotobuf) that puts protobuf there.",
    )


def _ahead_of_isystem(ctx: CheckContext, header: str, env: Mapping[str, str]) -> Path | None:
    """The copy of a header that the compiler finds before one in an -isystem folder."""
    folder = scratch(ctx) / f"include-{Path(header).stem}"
    (folder / header).parent.mkdir(parents=True)
    (folder / header).touch()
    (folder / "probe.cpp").write_text(f"#include <{header}>\n")
    # -MM leaves out the headers of -isystem folders, so it lists only a copy that came first.
    command = [*cxx_compiler(ctx), f"-isystem{folder}", "-MM", "-MG", f"{folder}/probe.cpp"]
    done = Runner(env).capture(command, timeout=COMPILE_SECONDS, check=False)
    for word in re.split(r"(?<!\\)\s+", done.stdout):
        if word.endswith(f"/{header}"):
            return Path(word.replace("\\ ", " "))
    if not done.ok:
        raise not_tested("It needs a working C++ compiler.")
    return None
