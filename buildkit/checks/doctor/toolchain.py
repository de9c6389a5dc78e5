"""Checks of the Python and the compilers."""

import contextlib
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from buildkit.checks.doctor.context import CheckContext, compile_runner, once
from buildkit.checks.doctor.known_source import torch_release
from buildkit.checks.doctor.probes import (
    PROBES,
    c_compiler,
    cxx_compiler,
    failure,
    flags,
    run_as_rank,
    run_compiler,
    scratch,
)
from buildkit.checks.doctor.storage import is_whole_pytorch
from buildkit.checks.doctor.verdict import Status, Verdict, combine, not_tested
from buildkit.machine.tools import Python
from buildkit.process import Completed
from buildkit.toolchain.build_variables import is_true

_FIRST_WITH_CXX20 = Version("2.13")
#: The oldest GCC that a release's CMake accepts, newest release first.
_OLDEST_GCC = {"2.14": "11.3", "2.8": "9.3"}
_NEWER_COMPILER = "Install a newer compiler or add its module to `modules`, and set `compilers`."
_ASK_PYTHON = """
import json, sysconfig
missing = []
for name in ("venv", "ctypes", "zlib"):
    try:
        __import__(name)
    except ImportError:
        missing.append(name)
print(json.dumps({"missing": missing, "link": sysconfig.get_config_var("LDSHARED") or ""}))
"""


def printed_json(done: Completed) -> Any:
    """A probe's answer, among what a library printed as it loaded. UCX logs to stdout."""
    for text in re.findall(r'[\[{]".*', done.stdout):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    raise not_tested(f"{done.argv[0]} gave no answer.")


@once
def _python_facts(ctx: CheckContext) -> dict[str, Any]:
    base = ctx.need(ctx.host_probe.python, "the Python").base
    return dict(printed_json(run_compiler(ctx, [base, "-IB", "-c", _ASK_PYTHON]).checked()))


def python_link_flags(ctx: CheckContext) -> list[str]:
    """Returns setuptools' flags for linking an extension. Under conda they select its linker."""
    words = shlex.split(_python_facts(ctx)["link"])
    return words[next((i for i, word in enumerate(words) if word.startswith("-")), len(words)) :]


def load_in_python(ctx: CheckContext, library: Path) -> Completed:
    base = ctx.need(ctx.host_probe.python, "the Python").base
    if "ctypes" in _python_facts(ctx)["missing"]:
        raise not_tested("It needs Python's ctypes.")
    return run_as_rank(ctx, [base, "-IB", PROBES / "load_library.py", library])


def python(ctx: CheckContext) -> Verdict:
    ctx.report_missing("python")
    found = ctx.need(ctx.host_probe.python, "the modules and variables")
    return combine(_python_faults(ctx, found), f"Python {found.version}, {found.base}")


def _python_faults(ctx: CheckContext, found: Python) -> Iterator[Verdict]:
    other = "or set `python` to a complete Python."
    for name in _python_facts(ctx)["missing"]:
        package = "python3-venv" if name == "venv" else "its whole standard library"
        detail = f"{found.base} cannot import {name}."
        yield Verdict("fail", detail, f"Install {package}, {other}")
    fix = f"Install its headers (python3-dev or python3-devel), {other}"
    if not Path(found.include, "Python.h").is_file():
        yield Verdict("fail", f"{found.base} has no Python.h in {found.include}.", fix)
    elif ctx.host_probe.c:
        command = [ctx.host_probe.c.path, "-E", f"-I{found.include}", "-o", "python.i"]
        done = run_compiler(ctx, [*command, PROBES / "python_header.c"])
        if not done.ok and "pyconfig.h" in done.output:
            yield failure(ctx, done, "Python.h is incomplete", fix)


@once
def _cxx_library(ctx: CheckContext) -> Completed:
    command = [*cxx_compiler(ctx), "-std=c++17", "-shared", "-fPIC", str(PROBES / "runtime.cpp")]
    return run_compiler(ctx, [*command, "-o", "runtime.so", *flags(ctx, "LDFLAGS")])


@once
def c_program(ctx: CheckContext) -> Completed:
    (scratch(ctx) / "empty.c").write_text("int main(void) { return 0; }\n")
    return run_compiler(ctx, [*c_compiler(ctx), "empty.c", "-o", "empty", *flags(ctx, "LDFLAGS")])


def compilers(ctx: CheckContext) -> Verdict:
    ctx.report_missing("cc", "cxx")
    cxx = ctx.need(ctx.host_probe.cxx, "the modules and variables")
    fix = "Check `compilers`, and CFLAGS, CXXFLAGS and LDFLAGS in build.env."
    attempts = {"a C program": c_program(ctx), "a C++17 library": _cxx_library(ctx)}
    faults = (
        failure(ctx, done, f"{done.argv[0]} cannot build {what}", fix)
        for what, done in attempts.items()
        if not done.ok
    )
    return combine(faults, cxx.version)


def host_compiler(ctx: CheckContext) -> Verdict:
    """Reads the --version output, because Cray's cc or an MPI wrapper may be nvc underneath."""
    c, cxx = (ctx.need(tool, "the compilers") for tool in (ctx.host_probe.c, ctx.host_probe.cxx))
    if nvhpc := [tool for tool in (c, cxx) if re.match(r"nvc\b|pg(cc|c\+\+) ", tool.version)]:
        return Verdict(
            "fail" if ctx.is_full else "warn",
            f"{nvhpc[0].path} is NVHPC's {nvhpc[0].version.split()[0]}, and PyTorch needs GCC.",
            "Add a gcc module to `modules`, and set `compilers: {c: gcc, cxx: g++}`.",
        )
    return Verdict("pass", "Neither compiler is NVHPC's.")


def assembler(ctx: CheckContext) -> Verdict | None:
    """A GCC module without a binutils module leaves the system's old assembler in use."""
    if not ctx.is_full or not is_whole_pytorch(ctx):
        return None
    if not c_program(ctx).ok:
        raise not_tested("It needs a working C compiler.")
    command = [*c_compiler(ctx), "-g", "-c", str(PROBES / "assembler.c"), "-o", "assembler.o"]
    if (done := run_compiler(ctx, command)).ok:
        return Verdict("pass", "The assembler knows the instructions that the compiler will use.")
    has_xnnpack = is_true(compile_runner(ctx).env.get("USE_XNNPACK", "1"))
    status: Status = "fail" if has_xnnpack and ctx.source.is_at_least("2.6") else "warn"
    fix = "Add a newer binutils module to `modules`."
    return failure(ctx, done, f"The assembler is too old for {done.argv[0]}", fix, status)


def cxx_standard(ctx: CheckContext) -> Verdict:
    cxx = ctx.need(ctx.host_probe.cxx, "the C++ compiler")
    release = torch_release(ctx.site, ctx.source)

    def attempt(standard: int) -> Completed:
        options = [f"-std=c++{standard}", f"-DPROBE_STANDARD={standard}", "-fsyntax-only"]
        return run_compiler(ctx, [cxx.path, *options, PROBES / "standard.cpp"])

    needed = 20 if release and Version(release) >= _FIRST_WITH_CXX20 else 17
    title = f"PyTorch {release}" if release else "PyTorch"
    if not (done := attempt(needed)).ok:
        what = f"{title} needs C++{needed}, and {cxx.path} cannot compile it"
        return failure(ctx, done, what, _NEWER_COMPILER)
    if not release and not attempt(20).ok:
        detail = f"{cxx.path} lacks C++20, which PyTorch needs from {_FIRST_WITH_CXX20} on."
        return Verdict("warn", detail, _NEWER_COMPILER)
    gcc = re.match(r"\S*(?:g\+\+|c\+\+)\S* \(.*\) (\d+\.\d+)", cxx.version)
    oldest = next((v for since, v in _OLDEST_GCC.items() if ctx.source.is_at_least(since)), "0")
    if ctx.is_full and gcc and Version(gcc[1]) < Version(oldest):
        detail = f"{title} asks for GCC {oldest} or later, and this is {gcc[1]}."
        return Verdict("warn", detail, _NEWER_COMPILER)
    return Verdict("pass", f"C++{needed}, for {title}" if release else "C++17 and C++20")


def cxx_runtime(ctx: CheckContext) -> Verdict:
    if not _cxx_library(ctx).ok:
        raise not_tested("It needs a working C++ compiler.")
    done = load_in_python(ctx, scratch(ctx) / "runtime.so")
    if not done.ok:
        fix = "Use a Python whose libstdc++ is as new as the compiler's, or an older compiler."
        return failure(ctx, done, "The Python cannot load what this compiler builds", fix)
    runtimes = [file for file in printed_json(done) if re.search(r"/lib(std)?c\+\+\.", file)]
    return Verdict("pass", f"The Python loads C++ code with {', '.join(runtimes) or 'no library'}")
