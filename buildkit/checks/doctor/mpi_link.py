"""Checks that the MPI links, and that it is the one that the Python then loads."""

import re
from collections.abc import Sequence
from pathlib import Path

from buildkit.checks.doctor.context import CheckContext, once
from buildkit.checks.doctor.probes import (
    PROBES,
    c_compiler,
    cxx_compiler,
    failure,
    flags,
    include_flags,
    run_compiler,
    scratch,
)
from buildkit.checks.doctor.toolchain import (
    c_program,
    load_in_python,
    printed_json,
    python_link_flags,
)
from buildkit.checks.doctor.verdict import Status, Verdict, VerdictError, not_tested
from buildkit.machine.binaries import needed_libraries
from buildkit.payload.node.identity import LOCAL_RANK_VARIABLES
from buildkit.process import Completed

_MPI_FIX = "Load the modules that this MPI was built with, or use an MPI built with this compiler."


def compile_allreduce(ctx: CheckContext, output: str, options: Sequence[str] = ()) -> Completed:
    """Compiles the probe as the build does: with the plain compiler and mpicc's include path."""
    mpi = ctx.mpi
    if not c_program(ctx).ok:
        raise not_tested("It needs a working C compiler.")
    includes = include_flags([Path(mpi.header).parent, *mpi.c.include_dirs])
    names = "-DLOCAL_RANK_VARIABLES=" + ",".join(f'"{name}"' for name in LOCAL_RANK_VARIABLES)
    command = [*c_compiler(ctx), "-fPIC", "-c", names, *includes, *options]
    return run_compiler(ctx, [*command, PROBES / "allreduce.c", "-o", output])


def link_with_mpi(
    ctx: CheckContext, code: str, output: str, options: Sequence[str] = ()
) -> Completed:
    libraries = [*ctx.mpi.link_flags(ctx.mpi.c), *flags(ctx, "LDFLAGS")]
    return run_compiler(ctx, [*c_compiler(ctx), code, "-o", output, *options, *libraries])


@once
def _allreduce_program(ctx: CheckContext) -> Completed:
    compiled = compile_allreduce(ctx, "allreduce.o")
    return link_with_mpi(ctx, "allreduce.o", "allreduce") if compiled.ok else compiled


def host_program(ctx: CheckContext) -> Path:
    if not (done := _allreduce_program(ctx)).ok:
        verdict = failure(ctx, done, "", "")
        lacks_driver = verdict.status == "not tested"
        raise VerdictError(verdict) if lacks_driver else not_tested("It needs an MPI that links.")
    return scratch(ctx) / "allreduce"


def mpi(ctx: CheckContext) -> Verdict:
    wanted = ctx.site.mpi
    if not ctx.awaits_mpi:
        ctx.report_missing("mpi")
    if not ctx.host_probe.mpi and not ctx.awaits_mpi:
        # Probing the host stopped early, at the modules or at an unset variable.
        if wanted.home and wanted.home.startswith("/") and not Path(wanted.home).is_dir():
            fix = wanted.obtain.strip() or "Set mpi.home to the prefix that holds bin/mpicc."
            return Verdict("fail", f"No MPI: {wanted.home} is not a folder.", fix)
        raise not_tested("It needs the modules and variables.", wanted.obtain.strip())
    found = Verdict("pass", f"{ctx.mpi.flavor} {ctx.mpi.version}, {ctx.mpi.library}")
    return _other_gpu_runtime(ctx) or found


def _other_gpu_runtime(ctx: CheckContext) -> Verdict | None:
    """Reads the files, since a login node without a GPU driver cannot link or load them."""
    if not (toolkit := ctx.host_probe.toolkit):
        return None
    runtime = f"lib{toolkit.gpu.runtime}.so"
    # Prefer the version in the file names, because ROCm's version may differ from its runtime's.
    files = Path(toolkit.sysroot).glob(f"lib*/{runtime}.*")
    majors = {file.name.split(".")[2] for file in files} or {toolkit.version.partition(".")[0]}
    # If two runtime versions can coexist, libmpi may use another one. `mpi-load` tests that case.
    libraries = [ctx.mpi.gtl, None if toolkit.gpu.runtimes_coexist else ctx.mpi.library]
    for library in filter(None, libraries):
        for needed in needed_libraries(Path(library)):
            if needed.startswith(f"{runtime}.") and (major := needed.split(".")[2]) not in majors:
                own = "a cray-mpich module" if ctx.mpi.gtl else "a build of the MPI"
                return Verdict(
                    "fail",
                    f"{library} needs {needed}, but the toolkit is {toolkit.vendor} "
                    f"{toolkit.version}.",
                    f"Use {own} that is made for this toolkit, or put a {toolkit.vendor} {major} "
                    "toolkit in `modules`.",
                )
    return None


def mpi_link(ctx: CheckContext) -> Verdict:
    done, found = _allreduce_program(ctx), ctx.mpi
    if done.ok and ctx.is_full and ctx.host_probe.cxx:  # CMake links the C++ wrapper's libraries.
        libraries = [*found.link_flags(found.cxx), *flags(ctx, "LDFLAGS")]
        done = run_compiler(ctx, [*cxx_compiler(ctx), "allreduce.o", "-o", "cxx", *libraries])
    if not done.ok:
        return failure(ctx, done, f"{done.argv[0]} cannot build an MPI program", _MPI_FIX)
    return Verdict("pass", "An MPI program compiles and links with the manifest's compilers.")


def python_link(ctx: CheckContext) -> Verdict:
    host_program(ctx)
    options = python_link_flags(ctx)
    fix = "Use a Python that is not conda's, or remove the `ld` in its compiler_compat folder."
    done = link_with_mpi(ctx, "allreduce.o", "extension.so", ["-shared", *options])
    # Only setuptools links this way, and only trees before 2.14 use it.
    is_used = ctx.is_full and not ctx.source.is_at_least("2.14")
    status: Status = "fail" if is_used else "warn"
    if done.ok and any(option.startswith("-B") for option in options):
        # Python's own linker may miss libmpi's dependencies. Only linking a program shows that.
        program = [option for option in options if option != "-shared"]
        done, status = link_with_mpi(ctx, "allreduce.o", "extension", program), "warn"
    if not done.ok:
        return failure(ctx, done, "MPI code does not link with Python's link flags", fix, status)
    return Verdict("pass", "MPI code links with Python's link flags.")


def mpi_load(ctx: CheckContext) -> Verdict:
    host_program(ctx)
    if not (linked := link_with_mpi(ctx, "allreduce.o", "allreduce.so", ["-shared"])).ok:
        return failure(ctx, linked, "A library cannot be linked with the MPI", _MPI_FIX)
    done, library = load_in_python(ctx, scratch(ctx) / "allreduce.so"), Path(ctx.mpi.library)
    if not done.ok:
        fix = "Add the module that has the library to `modules`, or its folder to LD_LIBRARY_PATH "
        return failure(ctx, done, "The Python cannot load the MPI", fix + "in launch.env.")
    loaded = [Path(file) for file in printed_json(done) if re.search("/libmpi", file)]
    if not any(file.exists() and file.samefile(library) for file in loaded):
        return Verdict(
            "fail",
            f"The Python loads {', '.join(map(str, loaded)) or 'no MPI'}, not {library}.",
            "Take the other MPI off LD_LIBRARY_PATH in launch.env and `modules`, or use a Python "
            "that brings no MPI of its own.",
        )
    return Verdict("pass", f"The Python loads {library.resolve()}")
