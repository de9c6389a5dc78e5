"""The source tree that is compiled. It is kept between runs, so unchanged files keep their times.

Patches and hipify run on a fresh copy, the staging folder, and only the finished result is copied
into the tree. So a failed patch changes nothing, and hipify never runs on its own output.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from buildkit.files import digest_of, file_digest, have_same_bytes, list_files, remove
from buildkit.formats import Stored

#: Files whose contents do not affect CMake: the sources that ninja compiles, and torch's Python.
_NOT_READ_BY_CMAKE = re.compile(r"(?!.*(?i:cmake))(.*\.(c|cc|cpp|cxx|cu|hip)|torch/.*\.pyi?)")
_BUILD_STRINGS = "caffe2/core/macros.h.in"
#: CMake, ninja, Python and git keep these up to date themselves.
_MANAGED_BY_TOOLS = re.compile(r"\.git/.*|.*(CMakeFiles/.*|CMakeCache\.txt|\.ninja(_\w+)?|\.pyc)")


class _TreeFiles(Stored):
    FORMAT = "buildkit-tree"

    #: Empty while an update is under way.
    key: str
    #: Each source file, with its size and modification time.
    files: dict[str, tuple[int, int]]
    #: The target of each symbolic link among them.
    links: dict[str, str] = {}


class _Generated(Stored):
    FORMAT = "buildkit-generated-files"

    #: Each file that configuring wrote, with its digest and modification time.
    files: dict[str, tuple[str, int]]


@dataclass(frozen=True)
class Tree:
    home: Path

    @property
    def source(self) -> Path:
        return self.home / "pytorch"

    @property
    def staging(self) -> Path:
        return self.home / "staging"

    @property
    def configured_mark(self) -> Path:
        return self.home / "configured.json"

    @property
    def _mark(self) -> Path:
        return self.home / "source.json"

    @property
    def state(self) -> str:
        """Changes when a file comes or goes, and when one that CMake may read is written."""
        files = _TreeFiles.load(self._mark).files.items()
        return digest_of(
            {name: None if _NOT_READ_BY_CMAKE.fullmatch(name) else at for name, at in files}
        )

    @property
    def links(self) -> dict[str, str]:
        return _TreeFiles.load(self._mark).links

    def holds(self, key: str) -> bool:
        contents = _TreeFiles.load_if_intact(self._mark)
        return (
            contents is not None
            and contents.key == key
            and all(_stamp(self.source / name) == stamp for name, stamp in contents.files.items())
        )

    def keep_commit_out_of_headers(self) -> None:
        """Otherwise each commit would recompile every file that includes macros.h."""
        template = self.staging / _BUILD_STRINGS
        if template.is_file() and not template.is_symlink():
            template.write_bytes(template.read_bytes().replace(b"${COMMIT_SHA}", b""))

    def save_edits(self, folder: Path) -> list[str]:
        """Copies out the source files that someone changed here, which an update would replace."""
        contents = _TreeFiles.load_if_intact(self._mark)
        edited = [
            name
            for name, stamp in (contents.files.items() if contents and contents.key else ())
            if _stamp(self.source / name) not in (stamp, None)
            and not (self.source / name).is_dir()
            and not _same(self.source / name, self.staging / name)
        ]
        for name in edited:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.source / name, folder / name, follow_symlinks=False)
        return edited

    def adopt_staging(self, key: str) -> int:
        """Makes the tree equal to the staging folder. Returns how many files that changed."""
        before, new = _TreeFiles.load_if_intact(self._mark), list_files(self.staging)
        if not before or not self.source.exists():
            remove(self.source)  # Without the file list, stale files look like build products.
            self._save_contents(key, self.staging, new)
            self.staging.rename(self.source)  # In one step, so that nobody edits half a tree.
            return len(new)
        _TreeFiles(key="", files=dict.fromkeys([*before.files, *new], (0, 0))).save(self._mark)
        gone = before.files.keys() - set(new)
        for name in gone:
            if _stamp(self.source / name):
                self._remove_with_empty_folders(name)
        changed = [name for name in new if not _same(self.staging / name, self.source / name)]
        for name in changed:
            target = self.source / name
            target.parent.mkdir(parents=True, exist_ok=True)
            remove(target)
            (self.staging / name).rename(target)
            os.utime(target, follow_symlinks=False)  # Newer than its objects, whatever its age.
        self._save_contents(key, self.source, new)
        remove(self.staging)
        return len(gone) + len(changed)

    def _save_contents(self, key: str, folder: Path, names: list[str]) -> None:
        stamps = {name: _stamp(folder / name) or (0, 0) for name in names}
        links = {n: str((folder / n).readlink()) for n in names if (folder / n).is_symlink()}
        _TreeFiles(key=key, files=stamps, links=links).save(self._mark)

    def _remove_with_empty_folders(self, name: str) -> None:
        """CMake and Python both act on whether a folder exists."""
        remove(self.source / name)
        with contextlib.suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self.source / folder).rmdir()

    @property
    def _generated_mark(self) -> Path:
        return self.home / "generated.json"

    def generated_files(self) -> dict[str, tuple[str, int]]:
        generated = _Generated.load_if_intact(self._generated_mark)
        return generated.files if generated else {}

    @contextlib.contextmanager
    def removing_stale_generated_files(self) -> Iterator[None]:
        """Wraps CMake, which never removes a file that only an earlier commit generated.

        All generated files are removed first. A file that is generated unchanged gets its old time
        back.
        """
        old, sources = self.generated_files(), self.source_files()
        for name, (digest, _) in list(old.items()):
            if stamp := _stamp(self.source / name):
                del old[name]
                if name not in sources and file_digest(self.source / name) == digest:
                    old[name] = (digest, stamp[1])
                    self._remove_with_empty_folders(name)
        before = set(list_files(self.source))
        try:
            yield
        except BaseException:
            with contextlib.suppress(OSError):  # A full disk must not hide the error itself.
                _Generated(files=old | self._restore_times(before, old)).save(self._generated_mark)
            raise
        _Generated(files=self._restore_times(before, old)).save(self._generated_mark)

    def _restore_times(
        self, before: set[str], old: dict[str, tuple[str, int]]
    ) -> dict[str, tuple[str, int]]:
        new = {}
        for name in set(list_files(self.source)) - before:
            if (
                not _MANAGED_BY_TOOLS.fullmatch(name)
                and not (path := self.source / name).is_symlink()
            ):
                digest = file_digest(path)
                if name in old and old[name][0] == digest:
                    os.utime(path, ns=(old[name][1], old[name][1]))
                new[name] = (digest, path.stat().st_mtime_ns)
        return new

    def remove_products(self) -> None:
        """Removes everything that builds have left among the sources."""
        self._generated_mark.unlink(missing_ok=True)
        for name in set(list_files(self.source)) - self.source_files():
            if not name.startswith(".git/"):
                self._remove_with_empty_folders(name)

    def source_files(self) -> set[str]:
        return set(_TreeFiles.load(self._mark).files)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _same(new: Path, old: Path) -> bool:
    try:
        one, other = new.lstat().st_mode, old.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return False
    if stat.S_IFMT(one) != stat.S_IFMT(other):
        return False
    if stat.S_ISLNK(one):
        return new.readlink() == old.readlink()
    return not (one ^ other) & stat.S_IXUSR and have_same_bytes(new, old)
