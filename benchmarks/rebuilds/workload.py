"""What all sides build: a site's source in a local git repository, with one toolchain."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import CompileError, InputError
from buildkit.files import scratch_beside
from buildkit.lock.lockfile import LockFile
from buildkit.process import Runner
from buildkit.source.access import Access
from buildkit.source.kinds import export_source
from buildkit.source.patches import apply_patches

_GIT = (
    *("git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"),
    # Repacking in the background would break a clone that follows the commit at once.
    *("-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false"),
)
_EXPORTED = '__attribute__((used, visibility("default")))'


@dataclass(frozen=True)
class Workload:
    folder: Path
    site: str
    jobs: int
    #: The source file that a new commit changes.
    file: str
    #: Overrides that choose another MPI.
    other_mpi: Sequence[str]

    @property
    def repository(self) -> Path:
        return self.folder / "pytorch"

    @property
    def downloads(self) -> Path:
        """The BUILDKIT_HOME that only fetches."""
        return self.folder / "downloads"

    def buildkit(self, home: Path, log: Path, *arguments: str, **variables: str) -> None:
        command = [sys.executable, "-I", str(Path(sys.executable).with_name("buildkit"))]
        Runner({**os.environ, "BUILDKIT_HOME": str(home), **variables}, log).run(
            [*command, *arguments]
        )

    def lock(self, overrides: Sequence[str] = ()) -> LockFile:
        """The variables and packages that buildkit would use, for the other sides."""
        settings = [f"--set={override}" for override in overrides]
        log = self.folder / "setup.log"
        self.buildkit(self.downloads, log, "fetch", f"--site={self.site}", *settings)
        locks = self.downloads.glob("*/runs/*/lock.json")
        return LockFile.load(max(locks, key=lambda lock: lock.parent.name))

    def make_repository(self) -> None:
        """With a branch for each side."""
        if self.repository.exists():
            return
        lock, runner = self.lock(), Runner(os.environ, self.folder / "setup.log")
        with scratch_beside(self.repository) as scratch:
            tree = scratch / "pytorch"
            export_source(lock.source, Access(self.downloads / "cache", runner), tree)
            if not (tree / self.file).is_file():
                raise InputError(f"The source has no {self.file}.", fix="Name another with --file.")
            # ccache cannot cache a file that uses a precompiled header.
            patches = [patch for patch in lock.patches if "precompiled" not in patch.name]
            apply_patches(patches, tree, runner)
            git = runner.with_cwd(tree)
            git.run([*_GIT, "init", "--quiet", "--initial-branch=ccache"])
            git.run([*_GIT, "add", "--all", "--force"])
            git.run([*_GIT, "commit", "--quiet", "--message=The source"])
            git.run([*_GIT, "branch", "buildkit"])
            tree.rename(self.repository)

    def commit_a_change(self, side: str) -> None:
        """Adds an exported variable with a new name to one source file."""
        git = Runner(os.environ, self.folder / "setup.log", self.repository)
        git.run([*_GIT, "checkout", "--quiet", "--force", side])
        with (self.repository / self.file).open("a") as source:
            source.write(f"\n{_EXPORTED} int changed_{secrets.token_hex(8)} = 1;\n")
        git.run([*_GIT, "commit", "--quiet", "--all", "--message=Change one file"])

    def require_change_in(self, prefix: Path, side: str) -> None:
        """Fails unless a library installed in `prefix` has the variable that was added last."""
        git = Runner(os.environ, cwd=self.repository)
        name = git.capture(["git", "show", f"{side}:{self.file}"]).stdout.split()[-3]
        libraries = prefix.glob("lib/python*/site-packages/**/torch/lib/*.so")
        if not any(name.encode() in library.read_bytes() for library in libraries):
            raise CompileError(f"No library in {prefix} contains {name}, added to {self.file}.")
