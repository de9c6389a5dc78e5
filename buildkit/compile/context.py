"""The context of the steps between `fetch` and `install`, derived from the lock file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from buildkit.compile.compiler_cache import CompilerCache, Counter, choose_compiler_cache
from buildkit.files import digest_of, is_inside, remove, write_atomically
from buildkit.lock.lockfile import LockFile
from buildkit.lock.without_mpi import without_mpi_headers
from buildkit.machine.environment import Environment, pass_through
from buildkit.process import Runner
from buildkit.redaction import restored
from buildkit.releases.user_venvs import add_search_folders
from buildkit.schedulers.capacity import count_jobs
from buildkit.site.layout import Layout
from buildkit.site.variables import expand
from buildkit.source.access import Access
from buildkit.source.tree import Tree
from buildkit.store.builds import Build, Builds
from buildkit.store.node_local import private_folder
from buildkit.store.packages import Wheelhouse
from buildkit.store.shared_packages import link_packages, sets_folder
from buildkit.store.wheel_install import write_bytecode
from buildkit.toolchain.build_variables import overlay


@dataclass(frozen=True)
class BuildContext:
    lock: LockFile
    layout: Layout
    #: Where the result will be installed.
    build: Build
    environ: Mapping[str, str]

    @property
    def is_develop(self) -> bool:
        return self.lock.site.build.install == "develop"

    @cached_property
    def tree(self) -> Tree:
        if self.is_develop:
            return Tree(self.build.prefix / "src")
        site, trees = self.lock.site, self.layout.trees
        if self.local_disk:
            trees = private_folder(self.local_disk) / digest_of(str(trees))[:12]
        return Tree(trees / f"{site.build.strategy}-{site.gpu.vendor}")

    def make_tree_home(self) -> None:
        self.tree.home.mkdir(parents=True, exist_ok=True)
        if self.lock.secrets:  # CMake and ninja write the variables' values into the build folder.
            self.tree.home.chmod(0o700)

    @property
    def local_disk(self) -> Path | None:
        """`cache.trees`. It may use a variable that only a job has."""
        folder, unset = expand(self.lock.site.cache.trees or "", self.environ)
        return Path(folder) if folder and not unset else None

    @property
    def jobs(self) -> int:
        return count_jobs(self.lock.site, self.environ)

    @property
    def _environment(self) -> Environment:
        return Environment(self.environ, {"PATH": self.lock.variables["PATH"]})

    @cached_property
    def _compiler_cache(self) -> CompilerCache | None:
        settings = {**restored(self.lock.site.cache.env, self.environ), **self.environ}
        if not (chosen := choose_compiler_cache(self.lock, settings, self._environment)):
            return None
        kind, program = chosen
        home, workspace = self.tree.home, self.layout.workspace
        # Prefer the workspace, so that the path to NumPy's headers is hashed as relative too.
        base = workspace if is_inside(home, workspace) else home
        return kind(program, self.lock, settings, self.layout.cache, base.resolve(), home)

    @property
    def ccache(self) -> str | None:
        """The program that goes in front of each compiler: ccache or sccache."""
        return self._compiler_cache.program if self._compiler_cache else None

    @property
    def launchers(self) -> dict[str, str]:
        return self._compiler_cache.launchers() if self._compiler_cache else {}

    @property
    def own_folders(self) -> list[Path]:
        """The folders whose contents the lock file determines, so they need no tracking."""
        cache = self.layout.cache
        build = [self.build.prefix, sets_folder(self.build.prefix)]
        return [cache, cache / "venvs", self.layout.trees, self.tree.home, *build]

    @contextlib.contextmanager
    def caching_compilers(self, log: Path, *, in_prefix: bool = False) -> Iterator[Counter]:
        """Wraps any work that may compile. It yields a function that counts hits and misses."""
        if not self._compiler_cache:
            yield lambda: None
            return
        with self._compiler_cache.in_use(self.compile_runner(log, in_prefix=in_prefix)) as count:
            yield count

    def access(self, log: Path) -> Access:
        return Access(self.layout.cache, Runner(self._environment.runner().env, log), offline=True)

    def runner(self, log: Path) -> Runner:
        """Runs Python and pip with the build variables, since they may need modules' libraries."""
        return Runner(restored(self.lock.variables, self.environ) | pass_through(self.environ), log)

    def wheelhouse(self, log: Path) -> Wheelhouse:
        return Wheelhouse(self.layout.cache, self.lock.toolchain.python, self.runner(log))

    def prefix_venv(self, log: Path) -> Path:
        """Creates the build's virtual environment on first use, without the compiled wheel."""
        lock, prefix = self.lock, self.build.prefix
        if self.prefix_mark.exists() or self.build.is_recorded:
            return prefix
        for entry in prefix.glob("*"):  # An unfinished attempt may have left files.
            if entry != self.tree.home:
                remove(entry)
        pinned = [*(lock.build_packages.packages * self.is_develop), *lock.run_packages.packages]
        packages, wheelhouse = list({p.name: p for p in pinned}.values()), self.wheelhouse(log)
        wheelhouse.make_venv(prefix, packages if lock.is_mutable else ())
        if not lock.is_mutable:
            link_packages(prefix, packages, wheelhouse, self.jobs)
        if lock.foreign_torch:
            add_search_folders(prefix, "user-environment", lock.foreign_torch.paths)
        write_atomically(self.prefix_mark, "")
        return prefix

    @property
    def earlier_prefix(self) -> Path | None:
        """The newest build for the same Python."""
        python, recorded = self.lock.toolchain.python, Builds(self.layout).recorded()
        return next((b.prefix for b in recorded if b.record.lock.toolchain.python == python), None)

    def write_bytecode(self, log: Path) -> None:
        write_bytecode(self.build.prefix, self.runner(log), self.jobs, self.earlier_prefix)

    @property
    def prefix_mark(self) -> Path:
        return self.build.prefix / "packages.done"

    def _compile_venv(self, log: Path) -> Path:
        # An editable install runs where it was compiled, and a backend needs the build's torch.
        if self.is_develop or not self.lock.site.build.is_full:
            return self.prefix_venv(log)
        return self.wheelhouse(log).shared_venv(self.lock.build_packages)

    def compile_runner(self, log: Path, *, in_prefix: bool = False) -> Runner:
        """Runs commands in the tree, with the build variables and the build's tools on PATH.

        `in_prefix` is for a compile against the installed torch, which needs no tree.
        """
        venv = self.build.prefix if in_prefix else self._compile_venv(log)
        runner = self.runner(log)
        caching = self._compiler_cache.variables(runner) if self._compiler_cache else {}
        variables = without_mpi_headers(runner.env, self.lock.toolchain.mpi)
        # PyTorch would look for ccache by itself, and put it in place of our launchers.
        defaults = {"LC_ALL": "C.UTF-8", "USE_CCACHE": "OFF"}
        own = {
            "PATH": str(venv / "bin"),
            "VIRTUAL_ENV": str(venv),
            "MAX_JOBS": str(self.jobs),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(self.jobs),
            "PYTHONUNBUFFERED": "1",
            "GIT_CEILING_DIRECTORIES": str(self.tree.home),
        }
        folder = self.tree.home if in_prefix else self.tree.source
        return Runner(overlay(defaults | variables | caching, own), log, folder)
