"""Tries buildkit's C++ on a tree's headers, hours before there is a torch to compile it against."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from buildkit import shipped
from buildkit.compile.context import BuildContext
from buildkit.errors import CommandError
from buildkit.files import write_atomically
from buildkit.process import Runner

_SOURCES = shipped.PAYLOAD / "backend/csrc"


def check_backend_syntax(ctx: BuildContext, binding: Sequence[str], runner: Runner) -> None:
    """`binding` is the command that compiles one of torch's Python bindings in `runner.cwd`."""
    tools, unit = ctx.lock.toolchain, ctx.tree.home / "backend-syntax.cpp"
    # As one unit, so that torch's headers are read once. source.cpp is for the backend strategy.
    names = sorted(str(file.relative_to(_SOURCES)) for file in _SOURCES.rglob("*.cpp"))
    write_atomically(
        unit, "".join(f"#include <{name}>\n" for name in names if name != "source.cpp")
    )
    flags = [f"-I{_SOURCES}", *tools.mpi.include_flags, "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]
    command = [tools.cxx.path, "-fsyntax-only", *flags, *_language_flags(binding), str(unit)]
    if not (done := runner.run(command, check=False)).ok:
        raise CommandError(
            "The compile stopped at its first files: torch-mpi-backend does not compile against "
            "this source's headers.",
            fix="Check that compilers.cxx and the MPI suit this source. If the source is newer "
            "than buildkit, upgrade buildkit or build an earlier ref.",
            output=done.output,
        )


def _language_flags(command: Sequence[str]) -> Iterator[str]:
    for before, word in itertools.pairwise(command):
        if "-isystem" in (before, word) or word.startswith(("-I", "-D", "-std", "-isystem")):
            yield word
