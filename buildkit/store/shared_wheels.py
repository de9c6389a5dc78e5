"""Finished wheels in a folder that a group shares. It needs no locks.

An entry is a folder named by its compile key. It appears whole, by one rename, and a reader
checks its own copy of the wheel. `pins` holds the Python packages that the entries were compiled
with: a colleague who took newer ones would have another key.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from buildkit.errors import InputError
from buildkit.files import file_digest, list_files, scratch_beside
from buildkit.formats import Stored
from buildkit.lock.lockfile import LockFile, PackageSet
from buildkit.store.packages import OfferedPins, Resolution, Wheelhouse
from buildkit.store.wheels import Compiled, keep_compiled
from buildkit.toolchain.build_variables import is_true

StoredT = TypeVar("StoredT", bound=Stored)

_WHEEL_NAME = re.compile(r"[\w.+!-]+\.whl")
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*==\d[\w.+!-]*")
_FOR_THIS_CPU = re.compile(r"-(m(arch|cpu|tune)|tp)=(native|host)|-xHost|-arch=native")


class DamagedEntryError(Exception):
    """An entry is there, and its wheel is not the one that it describes."""


def is_for_this_cpu(lock: LockFile) -> bool:
    """A wheel tuned for this CPU may not run on other nodes, and its key does not show that."""
    is_asked = is_true(lock.variables.get("USE_NATIVE_ARCH"))
    return is_asked or any(map(_FOR_THIS_CPU.search, lock.variables.values()))


def is_open_to_all(folder: str) -> bool:
    """Whether every user can write to the folder, and so could put code into the group's builds."""
    try:
        return bool(Path(folder).stat().st_mode & stat.S_IWOTH)
    except OSError:
        return False


def shared_pins(folder: str | None) -> list[PackageSet]:
    """The pins are passed to pip, so only plain names and versions are accepted."""
    if not folder or is_open_to_all(folder):
        return []
    read = (_read(Resolution, file) for file in sorted(Path(folder, "pins").glob("*.json")))
    return [
        OfferedPins(request=found.pins.request, packages=found.pins.packages)
        for found in read
        if found and all(_PIN.fullmatch(f"{p.name}=={p.version}") for p in found.pins.packages)
    ]


@dataclass(frozen=True)
class SharedWheels:
    folder: Path

    def copy_to_workspace(self, key: str, wheelhouse: Wheelhouse) -> Compiled | None:
        """Copies the wheel into the workspace."""
        entry = self.folder / key
        if not entry.is_dir():
            return None
        if not (compiled := self.read_entry(key)):
            raise DamagedEntryError(entry)
        with scratch_beside(wheelhouse.cache / "packages" / "shared") as scratch:
            copy = shutil.copyfile(entry / compiled.wheel.file, scratch / compiled.wheel.file)
            if file_digest(copy) != compiled.wheel.sha256:
                raise DamagedEntryError(entry)
            return keep_compiled(wheelhouse, key, copy, compiled.lacks, compiled.outside)

    def has(self, key: str) -> bool:
        return self.read_entry(key) is not None

    def read_entry(self, key: str) -> Compiled | None:
        compiled = _read(Compiled, self.folder / key / "compiled.json")
        is_named = compiled and _WHEEL_NAME.fullmatch(compiled.wheel.file)
        is_there = compiled and is_named and (self.folder / key / compiled.wheel.file).is_file()
        return compiled if is_there else None

    def publish(
        self,
        lock: LockFile,
        compiled: Compiled,
        wheel: Path,
        *,
        replace: bool,
        trial: bool = False,
        key: str | None = None,
    ) -> None:
        """Adds a wheel. If several runs add the same key at once, the first entry stays."""
        self._make_folders()
        entry = self.folder / (key or lock.compile_key)
        with scratch_beside(entry) as new:
            with shutil.copyfile(wheel, new / wheel.name).open("rb") as copy:
                os.fsync(copy.fileno())
            compiled.save(new / "compiled.json")
            lock.save(new / "lock.json")
            self._open_to_group(new, *(new / name for name in list_files(new)))
            if replace or (entry.exists() and not self.has(entry.name)):
                with scratch_beside(entry) as old, contextlib.suppress(FileNotFoundError):
                    entry.rename(old / "entry")
            try:
                new.rename(entry)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
        for pins in (lock.build_packages, lock.run_packages):
            file = self.folder / "pins" / f"{pins.request[:16]}.json"
            if trial and file.exists():  # A trial does not choose the group's packages.
                continue
            with scratch_beside(file) as scratch:
                Resolution(pins=pins, origins=None).save(scratch / file.name)
                self._open_to_group(scratch / file.name)
                (scratch / file.name).replace(file)

    def recent_locks(self, count: int) -> Iterator[LockFile]:
        ages = {}
        for file in self.folder.glob("[!.]*/lock.json"):
            with contextlib.suppress(OSError):
                ages[file] = file.stat().st_mtime
        newest = itertools.islice(sorted(ages, key=ages.__getitem__, reverse=True), count)
        return filter(None, (_read(LockFile, file) for file in newest))

    def _make_folders(self) -> None:
        """An existing folder stays as its owner set it up."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            self.folder.mkdir()
            self.folder.chmod(self.folder.stat().st_mode | stat.S_IRWXG | stat.S_ISGID)
        with contextlib.suppress(FileExistsError):
            (self.folder / "pins").mkdir()
            self._open_to_group(self.folder / "pins")

    def _open_to_group(self, *paths: Path) -> None:
        """Gives the paths the shared folder's group and permissions, whatever the umask."""
        top = self.folder.stat()
        for path in paths:
            with contextlib.suppress(PermissionError):  # Its owner need not be a member.
                os.chown(path, -1, top.st_gid)
            mode = stat.S_IMODE(top.st_mode) | stat.S_IRWXU
            path.chmod(mode if path.is_dir() else mode & 0o644)


def _read(kind: type[StoredT], path: Path) -> StoredT | None:
    """Returns None also for a colleague's private file, or one from a newer release."""
    try:
        return kind.load(path)
    except (InputError, OSError):
        return None
