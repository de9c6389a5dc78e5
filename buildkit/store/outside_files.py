"""The files outside the workspace that a compile read: system headers, libraries and CMake modules.

They are known only after the compile, so they cannot be in the compile key. They are stored with
the wheel, and compared with this machine before the wheel is reused.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from buildkit.files import file_digest
from buildkit.formats import Frozen, Stored

#: In place of a digest, for a file that changed during the compile. No file ever matches it.
UNKNOWN = "unknown"
#: A file that changed this recently could change again without getting a new time stamp.
_RECENT_NS = 2 * 10**9


class _KnownDigests(Stored):
    FORMAT = "buildkit-file-digests"

    #: By path: the file's inode, size and times as text, and its digest.
    files: dict[str, tuple[str, str]]


class Digests:
    """Hashes a file only if it was touched since the last time, which keeps the check fast."""

    def __init__(self, cache: Path) -> None:
        self._path = cache / "compiled" / "file-digests.json"
        self._known: dict[str, tuple[str, str]] = {}
        with contextlib.suppress(OSError):  # It may be another user's.
            if stored := _KnownDigests.load_if_intact(self._path):
                self._known = stored.files

    def of(self, paths: Collection[str]) -> dict[str, str]:
        """A file that is missing or unreadable has the empty digest."""
        before = dict(self._known)
        digests = {path: self._digest(Path(path)) for path in paths}
        if self._known != before:
            with contextlib.suppress(OSError):  # Without the file, the next check is only slower.
                _KnownDigests(files=self._known).save(self._path)
        return digests

    def _digest(self, path: Path) -> str:
        try:
            status = path.stat()
            # `cp -p` and package managers restore a file's mtime, but nothing can set its ctime.
            stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            known_stamp, digest = self._known.get(str(path), ("", ""))
            if known_stamp != stamp:
                digest = file_digest(path)[:32]
                if time.time_ns() - status.st_ctime_ns > _RECENT_NS:
                    self._known[str(path)] = (stamp, digest)
        except OSError:
            return ""
        return digest


class Search(Frozen):
    """Names that the compiler or linker looked up, and the folders that it looked in."""

    folders: list[str]
    names: list[str]

    def matches(self) -> Iterator[str]:
        """Listing each folder once is far quicker than trying each name in each folder."""
        wanted: dict[str, set[str]] = {}
        for subfolder, _, name in (name.rpartition("/") for name in self.names):
            wanted.setdefault(subfolder, set()).add(name)
        listing = functools.cache(_listing)
        for folder in self.folders:
            for subfolder, names in wanted.items():
                if not subfolder or subfolder.partition("/")[0] in listing(folder):
                    here = os.path.normpath(f"{folder}/{subfolder}")
                    yield from (f"{here.rstrip('/')}/{name}" for name in names & listing(here))


def _listing(folder: str) -> set[str]:
    try:
        return {entry.name for entry in os.scandir(folder)}
    except OSError:
        return set()


class OutsideFiles(Stored):
    FORMAT = "buildkit-outside-files"

    #: The digest of each file that was read.
    read: dict[str, str] = {}
    #: A file that one of these finds today, and did not find then, may hide one that was read.
    searches: list[Search] = []
    #: What the searches found besides the files that were read.
    unread: list[str] = []

    def found_now(self) -> set[str]:
        return {path for search in self.searches for path in search.matches()} - self.read.keys()

    def changed(self, digests: Digests) -> list[str]:
        """The files that were edited, added or removed since the compile."""
        now = digests.of(self.read)
        edited = [path for path, digest in self.read.items() if now[path] != digest]
        return [*edited, *sorted(self.found_now() ^ set(self.unread))]

    def plus(self, other: OutsideFiles) -> OutsideFiles:
        """Combines the files of two compiles. Where their digests differ, this one's are kept."""
        read = other.read | self.read
        searches = [*self.searches, *(s for s in other.searches if s not in self.searches)]
        unread = sorted({*self.unread, *other.unread} - read.keys())
        return OutsideFiles(read=read, searches=searches, unread=unread)


def changed_for_build(prefix: Path, cache: Path) -> list[str]:
    """The outside files that changed since an installed build's wheels were compiled."""
    outside = OutsideFiles.load_if_intact(build_file(prefix))
    return outside.changed(Digests(cache)) if outside else [str(build_file(prefix))]


def build_file(prefix: Path) -> Path:
    return prefix / "outside-files.json"
