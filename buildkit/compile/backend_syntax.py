"""Tries buildkit's C++ on a tree's headers, hours before there is a torch to compile it against."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from buildkit import shipped
from buildkit.compile.context import BuildContext
from buildkit.errors import CommandError
from buildkit.process import Completed, Runner

_SOURCES = shipped.PAYLOAD / "backend/csrc"


def check_backend_syntax(ctx: BuildContext, binding: Sequence[str], runner: Runner) -> None:
    """`binding` is the command that compiles one of torch's Python bindings in `runner.cwd`."""
    tools = ctx.lock.toolchain
    flags = ["-fsyntax-only", f"-I{_SOURCES}", *tools.mpi.include_flags, *_language_flags(binding)]

    def check(file: Path) -> Completed:
        return runner.capture([tools.cxx.path, *flags, file], timeout=None, check=False)

    files = sorted(_SOURCES.rglob("*.cpp"))
    with ThreadPoolExecutor(ctx.jobs) as pool:
        failed = next((done for done in pool.map(check, files) if not done.ok), None)
    if failed:
        raise CommandError(
            "The compile stopped at its first files: torch-mpi-backend does not compile against "
            "this source's headers.",
            fix="Check that compilers.cxx and the MPI suit this source. If the source is newer "
            "than buildkit, upgrade buildkit or build an earlier ref.",
            output=failed.output,
        )


def _language_flags(command: Sequence[str]) -> Iterator[str]:
    for before, word in itertools.pairwise(command):
        if "-isystem" in (before, word) or word.startswith(("-I", "-D", "-std", "-isystem")):
            yield word
