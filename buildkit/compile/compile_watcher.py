"""Runs a compile whose build system is not ours, and finds out which outside files it read."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from buildkit.compile.context import BuildContext
from buildkit.compile.dependencies import Dependencies
from buildkit.compile.depfiles import read_make_deps, read_ninja_deps, shell_words
from buildkit.process import Runner
from buildkit.store.outside_files import Digests, OutsideFiles


class CompileWatcher:
    """Takes the flags from the commands that are printed, and the headers from the depfiles."""

    def __init__(self, ctx: BuildContext, folder: Path, on_line: Callable[[str], None]) -> None:
        """The compile leaves its objects below `folder`."""
        self._ctx, self._folder, self._next = ctx, folder, on_line
        self._started = time.time_ns()
        self._commands: list[list[str]] = []

    @contextlib.contextmanager
    def listing_headers(self, runner: Runner) -> Iterator[Runner]:
        """Makes GCC and Clang list their headers also where no command asks for a depfile."""
        # GCC cuts the file's path at the first space, and would write to whatever that names.
        with tempfile.TemporaryDirectory(dir="/tmp") as plain:
            Path(plain, "folder").symlink_to(self._folder.resolve())
            yield runner.with_env(
                {
                    "SUNPRO_DEPENDENCIES": f"{plain}/folder/gcc-headers.d",
                    # With that variable set, ccache 4.7 reports success and compiles nothing.
                    "CCACHE_DISABLE": "1",
                    "CC_PRINT_HEADERS": "1",
                    "CC_PRINT_HEADERS_FILE": str(self._folder / "clang-headers.d"),
                }
            )

    def on_line(self, line: str) -> None:
        if " -o " in line:
            self._commands.append(shell_words(line))
        self._next(line)

    def outside_files(self, runner: Runner) -> OutsideFiles:
        ctx, folder = self._ctx, self._folder
        sources = read_make_deps(filter(Path.is_file, folder.rglob("*.d")), folder.resolve())
        for log in folder.rglob(".ninja_deps"):
            sources |= read_ninja_deps(log.parent).files
        flags = (runner.env.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "LDFLAGS"))
        commands = [*self._commands, *map(shell_words, flags)]
        found = Dependencies.of(sources, commands, ctx.lock.toolchain, runner.with_cwd(folder))
        digests = Digests(ctx.layout.cache)
        return found.outside(ctx.own_folders, digests, self._started, OutsideFiles())
