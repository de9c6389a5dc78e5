"""Finds a library that would bring a second MPI into torch's process, before anything compiles."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from buildkit.compile.cmake_check import Configuration
from buildkit.errors import CompileError
from buildkit.machine.binaries import soname
from buildkit.mpi.detection import FoundMpi
from buildkit.payload.build_patterns import MPI_LIBRARY
from buildkit.process import Runner

_LINK_LINE = re.compile(r"^  LINK_(?:LIBRARIES|PATH) = (.*)", re.MULTILINE)
_SHARED_LIBRARY = re.compile(r"/.*\.so[.\d]*")
_NEEDED = re.compile(r"^\s+(\S+) => (.+?)(?: \(0x\w+\))?$", re.MULTILINE)


def refuse_second_mpi(folder: Path, found: Configuration, mpi: FoundMpi, runner: Runner) -> None:
    """`folder` is CMake's build folder, and `runner` has the compile's variables."""
    own = {
        Path(file).resolve() for file in (*mpi.c.libraries.values(), *mpi.cxx.libraries.values())
    }
    # The loader loads each soname once, and finds the manifest's MPI first.
    own_names = set(map(soname, own))
    faults, fixes = [], []
    for library in _linked_libraries(folder):
        if library.resolve() in own:
            continue
        needed = _NEEDED.findall(runner.unlogged().capture(["ldd", library], check=False).stdout)
        for name, file in needed:
            if MPI_LIBRARY.match(name) and name not in own_names:
                faults.append(f"  {library} needs {file if file.startswith('/') else name}.")
                fixes.append(_way_to_avoid(library, found))
    if faults:
        heading = f"torch would load a second MPI beside {mpi.library}, and the two would clash:"
        raise CompileError("\n".join([heading, *faults]), fix=" ".join(dict.fromkeys(fixes)))


def _linked_libraries(folder: Path) -> list[Path]:
    rules = folder / "build.ninja"
    lines = _LINK_LINE.findall(rules.read_text(errors="replace")) if rules.is_file() else []
    words = dict.fromkeys(word for line in lines for word in shlex.split(line))
    files = {Path(word) for word in words if _SHARED_LIBRARY.fullmatch(word)}
    # CMake links a library that has no soname as -LFOLDER -lNAME.
    folders = [folder / word[2:] for word in words if word.startswith("-L")]
    for name in (word[2:] for word in words if word.startswith("-l")):
        files.update([file for each in folders if (file := each / f"lib{name}.so").is_file()][:1])
    return sorted(files)


def _way_to_avoid(library: Path, found: Configuration) -> str:
    name = re.split(r"[._-]", library.name.removeprefix("lib"))[0].upper()
    rebuild = f"a copy of {library.name} that was built with the manifest's MPI or with none."
    if found.is_on(f"USE_{name}"):
        return f"Set USE_{name}: 0 in build.env, or use {rebuild}"
    return (
        f"Change the module or the manifest key that brings {library.name}, so as to use {rebuild}"
    )
