"""Compiles first the few objects that are most likely to fail, so that a bad compile ends early.

ninja builds them in the real build folder, with the real commands, so none is compiled twice.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import CommandError, CompileError
from buildkit.mpi.detection import FoundMpi
from buildkit.payload.build_patterns import CMAKE_CACHE_ENTRY
from buildkit.process import Runner


@dataclass(frozen=True)
class Risk:
    title: str
    #: Patterns for the object's path, best first. The last suits any release of PyTorch.
    patterns: tuple[str, ...]
    fix: str


_RISKS = (
    Risk(
        "the MPI backend",
        (r"/ProcessGroupMPI\.cpp\.o",),
        "Check that the MPI's mpi.h has what this source uses, and that it is the one compiled.",
    ),
    Risk(
        "a GPU kernel",
        # Sleep.cu compiles quickly, yet includes the headers of the math libraries.
        (r"[/_]Sleep\.(cu|hip)\.o", r"torch_(cuda|hip)\.dir/.*\.(cu|hip)\.o"),
        "Check that the toolkit has its math libraries, and suits this source and compilers.cxx.",
    ),
    Risk(
        "the NCCL backend",
        (r"/ProcessGroupNCCL\.cpp\.o",),
        "Check that `nccl` names an NCCL or RCCL that is new enough for this source.",
    ),
    Risk(
        "a Python binding",
        (r"torch_python\.dir/csrc/cuda/Event\.cpp\.o", r"torch_python\.dir/csrc/\w+\.cpp\.o"),
        "Check that `python` has its headers, and is a version that this source supports.",
    ),
)
#: Build statements that end in order-only inputs: their outputs, the middle, and those inputs.
_ORDERED = re.compile(r"^build ([^:\n]+)(:.*?) \|\| (.*)$", re.MULTILINE)
_ORDER_TARGET = "cmake_object_order_depends_target_"
_LINKS_TORCH = re.compile(r"-o \S*libtorch_cpu\.so")
_RULES = "first-objects.ninja"


def compile_first_objects(folder: Path, mpi: FoundMpi, runner: Runner) -> list[str]:
    """`folder` is CMake's build folder, and `runner` has the compile's variables.

    Returns the command that compiled a Python binding, if one was compiled.
    """
    has_been_built = (folder / "install_manifest.txt").exists()
    is_configured = all((folder / name).is_file() for name in ("build.ninja", "CMakeCache.txt"))
    if has_been_built or not is_configured:
        return []
    cache = dict(CMAKE_CACHE_ENTRY.findall((folder / "CMakeCache.txt").read_text(errors="replace")))
    rules = (folder / "build.ninja").read_text(errors="surrogateescape")
    if not (chosen := dict(_choose(rules))):
        return []
    runner, ninja = runner.with_cwd(folder), [cache["CMAKE_MAKE_PROGRAM"], "-f", _RULES]
    (folder / _RULES).write_text(_without_waits(rules, set(chosen)), errors="surrogateescape")
    binding: list[str] = []
    try:
        for target in list(chosen):
            commands = runner.unlogged().capture([*ninja, "-t", "commands", target], timeout=None)
            if _LINKS_TORCH.search(commands.stdout):
                runner.note(f"{target} needs most of the tree, so it is not compiled first.")
                del chosen[target]
            elif "torch_python.dir/" in target:
                binding = shlex.split(commands.stdout.splitlines()[-1])
        if chosen:
            # With -k 0, one wait in the queue shows every failure among them.
            _compile(chosen, [*ninja, "-k", "0", "-j", runner.env["MAX_JOBS"]], runner)
            read = runner.unlogged().capture([*ninja, "-t", "deps", *chosen], timeout=None).stdout
            _refuse_another_mpi_header(read, folder, mpi)
    finally:
        (folder / _RULES).unlink()
    return binding


def _choose(rules: str) -> Iterator[tuple[str, Risk]]:
    objects = sorted(re.findall(r"^build ([^\s$]+\.o)[: ]", rules, re.MULTILINE))
    for risk in _RISKS:
        found = (name for each in risk.patterns for name in objects if re.search(each + "$", name))
        if target := next(found, None):
            yield target, risk


def _without_waits(rules: str, targets: set[str]) -> str:
    """The same rules, except that `targets` wait only for generated sources and headers.

    FindHIP compiles kernels in custom commands. CMake makes each of those wait until libtorch_cpu
    is linked, and makes the C++ objects beside them wait for every kernel.
    """

    def relaxed(statement: re.Match[str]) -> str:
        outputs, middle, inputs = statement[1], statement[2], statement[3].split(" ")
        if outputs.startswith(_ORDER_TARGET):
            inputs = [name for name in inputs if not name.endswith(".o")]
        elif outputs.split(" ")[0] in targets:
            inputs = [_order_target_of(name, rules) for name in inputs]
        return f"build {outputs}{middle} || {' '.join(inputs)}"

    return _ORDERED.sub(relaxed, rules)


def _order_target_of(name: str, rules: str) -> str:
    """Maps a library to the phony target for its objects' order-only dependencies."""
    library = re.fullmatch(r"lib/lib(\w+)\.(so[.\d]*|a)", name)
    target = f"{_ORDER_TARGET}{library[1]}" if library else name
    return target if library and f"\nbuild {target}:" in rules else name


def _compile(chosen: dict[str, Risk], ninja: list[str], runner: Runner) -> None:
    failed: list[Risk] = []

    def on_line(line: str) -> None:
        if line.startswith("FAILED: "):
            failed.extend(risk for target, risk in chosen.items() if target in line.split())

    try:
        runner.run([*ninja, *chosen], on_line=on_line)
    except CommandError as error:
        if not failed:
            raise
        causes = ", and ".join(f"{risk.title} does not compile" for risk in failed)
        raise CommandError(
            f"The compile stopped at its first files: {causes}.",
            fix=" ".join(risk.fix for risk in failed),
            output=error.output,
        ) from error


def _refuse_another_mpi_header(dependencies: str, folder: Path, mpi: FoundMpi) -> None:
    """An object built with the wrong mpi.h would fail only at link time or at run time."""
    for name in re.findall(r"^    (.*/mpi\.h)$", dependencies, re.MULTILINE):
        header = (folder / name).resolve()
        if header.read_bytes() != Path(mpi.header).read_bytes():
            raise CompileError(
                f"The MPI backend was compiled with {header} instead of {mpi.header}.",
                fix=f"A module, a library's `include` or a flag puts {header.parent} first. "
                "Remove it, or use a copy of that library whose folder holds no mpi.h.",
            )
