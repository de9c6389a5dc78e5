"""CMake's build folder, which is kept between runs while an incremental build is safe.

ninja compares file times and tracks only its own outputs. It does not notice a tool replaced by
older files, a changed symbolic link, or a file that CMake wrote and a scratch purge deleted.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from buildkit.compile.depfiles import read_ninja_deps, read_ninja_log
from buildkit.compile.stale_objects import StaleObjects
from buildkit.files import digest_of, is_inside, list_files, remove
from buildkit.formats import Stored
from buildkit.lock.lockfile import LockFile
from buildkit.lock.without_mpi import objects_key
from buildkit.process import Runner
from buildkit.source.tree import Tree

#: Files that are recreated when missing: setuptools' copies, ninja's logs, and temporary files.
_REMADE = re.compile(r"(lib|bdist|temp)\..*|\.ninja_\w+|CMakeCache\.txt|.*\.(o|d|tmp\w*|rsp)")


class _Built(Stored):
    FORMAT = "buildkit-build-folder"

    objects_key: str
    #: The MPI that the objects and libraries were made with.
    mpi: str
    #: The files that ninja would not recreate if they were deleted.
    files: list[str] = []
    #: CMake or ninja is running or was killed, and may have removed some of `files`.
    is_busy: bool = False


@dataclass(frozen=True)
class BuildFolder:
    tree: Tree
    lock: LockFile

    @property
    def path(self) -> Path:
        return self.tree.source / "build"

    @property
    def _mark(self) -> Path:
        return self.tree.home / "build.json"

    @property
    def _mpi(self) -> str:
        toolchain = self.lock.toolchain
        return digest_of([toolchain.mpi.digest, toolchain.contents.get("mpi")])

    @property
    def _earlier_log(self) -> Path:
        """The ninja log of the build folder that was removed last."""
        return self.tree.home / "earlier.ninja_log"

    def compile_times(self) -> dict[str, float]:
        """Returns how many seconds each output last took, in this folder or the one before."""
        return read_ninja_log(self._earlier_log) | read_ninja_log(self.path / ".ninja_log")

    def is_whole(self) -> bool:
        built = _Built.load_if_intact(self._mark)
        return built is not None and not self._first_lost(built)

    def _first_lost(self, built: _Built) -> str | None:
        return next((name for name in built.files if not os.path.lexists(self.path / name)), None)

    def distrust(self) -> None:
        self._mark.unlink(missing_ok=True)

    def clear_if_untrusted(self, runner: Runner, stale: StaleObjects) -> None:
        built = _Built.load_if_intact(self._mark)
        key = digest_of([objects_key(self.lock), self.tree.links])
        if not built or not stale.can_be_found():
            reason = "it is forced, or nothing says what it was built with"
        elif built.objects_key != key:
            reason = "a tool, a variable or a symbolic link changed"
        elif (lost := self._first_lost(built)) and not built.is_busy:
            reason = f"it has lost {lost}"
        else:
            return
        if self.path.exists():
            runner.note(f"Starting the build folder afresh: {reason}.")
        self.distrust()
        with contextlib.suppress(FileNotFoundError):
            (self.path / ".ninja_log").replace(self._earlier_log)
        remove(self.path)
        # In a develop tree, new files may be the user's own.
        if self.lock.site.build.install != "develop":
            self.tree.remove_products()
        stale.reset()
        _Built(objects_key=key, mpi=self._mpi).save(self._mark)

    def drop_another_mpis_work(self, ninja: str, runner: Runner) -> None:
        """If the MPI changed, removes the objects that include mpi.h and whatever links the MPI."""
        built = _Built.load(self._mark)
        if built.mpi == self._mpi:
            return
        runner, reads = runner.unlogged().with_cwd(self.path), read_ninja_deps(self.path)
        stale = reads.objects_reading({path for path in reads.paths if path.endswith("/mpi.h")})
        mpi = self.lock.toolchain.mpi
        for library in {*mpi.c.libraries.values(), *mpi.cxx.libraries.values()}:
            answer = runner.capture([ninja, "-t", "query", library], check=False).stdout
            stale += re.findall(r"^    (.+)", answer.partition("  outputs:\n")[2], re.MULTILINE)
        for name in stale:
            if is_inside((self.path / name).parent, self.tree.source):
                (self.path / name).unlink(missing_ok=True)
        built.model_copy(update={"mpi": self._mpi}).save(self._mark)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Wraps a run of CMake or ninja. It then lists the files, even after a stop signal."""
        self._update(is_busy=True)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # A full disk must not hide the error itself.
                self._update(is_busy=False, files=self._irreplaceable_files())

    def _update(self, **changes: object) -> None:
        if built := _Built.load_if_intact(self._mark):  # A develop build may have no marker file.
            built.model_copy(update=changes).save(self._mark)

    def _irreplaceable_files(self) -> list[str]:
        root = f"{self.path.resolve()}/"
        outputs = {name.removeprefix(root) for name in read_ninja_log(self.path / ".ninja_log")}
        names = (name for name in list_files(self.path) if name not in outputs)
        return [name for name in names if not _REMADE.fullmatch(name)]
