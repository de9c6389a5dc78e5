"""Removes the objects that ninja would wrongly take as up to date, before it runs.

ninja compares the times of the files that a compile read. So it misses a new header that hides
another one, and an outside file that was replaced by one with an older time.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from buildkit.compile.context import BuildContext
from buildkit.compile.dependencies import Dependencies
from buildkit.compile.depfiles import (
    NinjaFile,
    Reads,
    add_find_hip_deps,
    read_make_deps,
    read_ninja_deps,
    shell_words,
)
from buildkit.errors import CommandError
from buildkit.files import file_digest, list_files
from buildkit.formats import Stored
from buildkit.process import Runner
from buildkit.store.outside_files import Digests, OutsideFiles

#: Files in the tree that no compile includes: git's, installed or packed copies, and objects.
_NEVER_INCLUDED = re.compile(r"(\.git|torch/include|build/(lib|bdist)\.[^/]*)/.*|.*\.(o|d|pyc)")


class _LastCompile(Stored):
    """What the objects in a build folder were compiled against."""

    FORMAT = "buildkit-last-compile"

    tree_files: list[str] = []
    outputs: list[str] = []
    outside: OutsideFiles = OutsideFiles()
    #: When a running or killed compile started. `outside` does not yet list what it read.
    started_ns: int | None = None


@dataclass(frozen=True)
class StaleObjects:
    ctx: BuildContext

    @property
    def _folder(self) -> Path:
        return self.ctx.tree.source.resolve() / "build"

    @property
    def _mark(self) -> Path:
        return self.ctx.tree.home / "last-compile.json"

    @property
    def _digests(self) -> Digests:
        return Digests(self.ctx.layout.cache)

    def reset(self) -> None:
        """Forgets the last compile. Call it after emptying the build folder."""
        _LastCompile().save(self._mark)

    def can_be_found(self) -> bool:
        """Whether stale objects can be identified, which needs a recorded compile with ninja."""
        return (self._folder / "build.ninja").is_file() and self._last is not None

    @property
    def _last(self) -> _LastCompile | None:
        return _LastCompile.load_if_intact(self._mark)

    @property
    def outside_files(self) -> OutsideFiles:
        """The outside files that the last compile read."""
        return _LastCompile.load(self._mark).outside

    def outside_files_changed(self) -> bool:
        return not (last := self._last) or bool(last.outside.changed(self._digests))

    @contextlib.contextmanager
    def removed_for_compile(self, runner: Runner) -> Iterator[Callable[[], None]]:
        """Wraps a compile. It then records the files that were read, even after a failure.

        Finding those takes seconds. The yielded function starts that in the background, for a
        caller who sees that ninja has ended while the wheel is still being packed.
        """
        self._folder.mkdir(exist_ok=True)  # The user of a develop tree may have removed it.
        runner, started = runner.with_cwd(self._folder), time.time_ns()
        known = self._remove_stale(runner, started)
        scans: dict[str | None, Future[_LastCompile]] = {}

        def start_scan() -> None:
            if state := self._ninja_state():
                scans[state] = pool.submit(self._scan, runner, started, known)

        def record() -> None:
            early = scans.get(self._ninja_state())  # It is out of date if ninja ran again.
            last = early.result() if early else self._scan(runner, started, known)
            files = sorted(self._tree_files(last.outputs))
            last.model_copy(update={"tree_files": files}).save(self._mark)

        with ThreadPoolExecutor(1) as pool:
            try:
                yield start_scan
            except BaseException:
                # A failure to record must not hide the compile's error.
                with contextlib.suppress(OSError, CommandError):
                    record()
                raise
            record()

    def _ninja_state(self) -> str | None:
        """Changes whenever ninja runs a command. None with make, which keeps no such log."""
        log = self._folder / ".ninja_log"
        return file_digest(log) if log.is_file() else None

    def _remove_stale(self, runner: Runner, now: int) -> OutsideFiles:
        last, ninja = self._last or _LastCompile(), self._ninja_file()
        if not self.ctx.is_develop:  # In a develop tree, a file of that name may now be the user's.
            self._remove_former_outputs(set(last.outputs) - ninja.outputs.keys())
        reads, files, outside = self._reads(ninja), self._tree_files(ninja.outputs), last.outside
        dependencies = self._dependencies(ninja, reads, runner)
        if last.started_ns:
            outside = outside.plus(self._outside(dependencies, last.started_ns, outside))
        changed = outside.changed(self._digests)
        came_or_went = {f"{self._folder.parent}/{name}" for name in files ^ set(last.tree_files)}
        came_or_went |= {
            p for p in changed if p not in dependencies.sources or not Path(p).exists()
        }
        stale = reads.objects_reading(dependencies.affected_by(came_or_went) | set(changed))
        if changed:
            runner.note(f"Changed since the last compile: {', '.join(changed[:20])}")
            stale += [name for name, rule in ninja.outputs.items() if "_LINKER" in rule]
        for name in stale:
            Path(name).unlink(missing_ok=True)
        if changed or last.started_ns:
            outside = self._outside(dependencies, now, outside)
        _LastCompile(
            tree_files=sorted(files), outputs=list(ninja.outputs), outside=outside, started_ns=now
        ).save(self._mark)
        return outside

    def _scan(self, runner: Runner, started: int, known: OutsideFiles) -> _LastCompile:
        ninja = self._ninja_file()
        dependencies = self._dependencies(ninja, self._reads(ninja), runner)
        outside = self._outside(dependencies, started, known)
        return _LastCompile(outputs=list(ninja.outputs), outside=outside)

    def _remove_former_outputs(self, outputs: set[str]) -> None:
        """An earlier commit's generated header could still be included, or be packed."""
        tree, root = self.ctx.tree, f"{self._folder.parent}/"
        kept = tree.source_files() | tree.generated_files().keys() if outputs else set()
        for name in outputs:
            if name.startswith(root) and name.removeprefix(root) not in kept:
                with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                    Path(name).unlink()

    def _ninja_file(self) -> NinjaFile:
        if (self._folder / "build.ninja").is_file():
            return NinjaFile.read(self._folder)
        texts = (f.read_text() for n in ("flags.make", "link.txt") for f in self._folder.rglob(n))
        return NinjaFile(outputs={}, flags=list(map(shell_words, texts)), cmake_inputs=[])

    def _reads(self, ninja: NinjaFile) -> Reads:
        reads = read_ninja_deps(self._folder)
        reads.objects = {name: r for name, r in reads.objects.items() if name in ninja.outputs}
        custom = (name for name, rule in ninja.outputs.items() if rule == "CUSTOM_COMMAND")
        add_find_hip_deps(reads, (name for name in custom if name.endswith(".o")))
        return reads

    def _dependencies(self, ninja: NinjaFile, reads: Reads, runner: Runner) -> Dependencies:
        made_by_make = [] if ninja.outputs else self._folder.rglob("*.o.d")
        sources = reads.files | read_make_deps(made_by_make, self._folder)
        commands = [*ninja.flags, ninja.cmake_inputs]
        return Dependencies.of(sources, commands, self.ctx.lock.toolchain, runner)

    def _outside(self, dependencies: Dependencies, since: int, known: OutsideFiles) -> OutsideFiles:
        return dependencies.outside(self.ctx.own_folders, self._digests, since, known)

    def _tree_files(self, outputs: Iterable[str]) -> set[str]:
        """Lists the tree's includable files, with those that ninja has yet to generate."""
        root = f"{self._folder.parent}/"
        generated = (name.removeprefix(root) for name in outputs if name.startswith(root))
        names = {*list_files(self.ctx.tree.source), *generated}
        return {name for name in names if not _NEVER_INCLUDED.fullmatch(name)}
