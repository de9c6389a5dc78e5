"""Copies of sources that are not in a mirror, kept under the digest of their content."""

import contextlib
import functools
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from buildkit.files import digest_of, file_digest, list_files, remove, scratch_beside
from buildkit.formats import Stored
from buildkit.lock.lockfile import SourcePin
from buildkit.store.inventory import Inventory, is_complete
from buildkit.store.locks import exclusive


class _Remembered(Stored):
    FORMAT = "buildkit-source"

    pin: SourcePin


def content_digest(root: Path, names: Sequence[str]) -> str:
    def describe(path: Path) -> object:
        if path.is_symlink():
            return str(path.readlink())
        return [file_digest(path), os.access(path, os.X_OK)]

    return digest_of({name: describe(root / name) for name in names})


class Snapshots:
    def __init__(self, cache: Path) -> None:
        self._root = cache / "snapshots"

    def folder(self, digest: str) -> Path:
        return self._root / digest[:16]

    def holds(self, digest: str) -> bool:
        return is_complete(self.folder(digest).with_suffix(".json"), self.folder(digest))

    def add(self, fill: Callable[[Path], object]) -> str:
        """Keeps what `fill` writes into an empty folder, and returns its digest."""
        with scratch_beside(self._root / "new") as scratch:
            fill(scratch)
            digest = content_digest(scratch, list_files(scratch))
            folder = self.folder(digest)
            with exclusive(folder):
                if not self.holds(digest):
                    remove(folder)
                    scratch.rename(folder)
                    Inventory.take(folder).save(folder.with_suffix(".json"))
        return digest

    def borrow(self, digest: str, fallback_caches: Sequence[Path]) -> bool:
        """Copies the snapshot from a fallback cache if needed. Returns whether it is here."""
        if self.holds(digest):
            return True
        for other in map(Snapshots, fallback_caches):
            found_in = other.folder(digest)
            copy = functools.partial(shutil.copytree, found_in, symlinks=True, dirs_exist_ok=True)
            with contextlib.suppress(OSError):  # We may have no permission to read it.
                if other.holds(digest) and self.add(copy) == digest:
                    return True
        return False

    def recall(self, request: object) -> SourcePin | None:
        """What the same request gave before, if its files are all still here."""
        found = _Remembered.load_if_intact(self._request_file(request))
        return found.pin if found and self.holds(found.pin.snapshot or "") else None

    def remember(self, request: object, pin: SourcePin) -> SourcePin:
        _Remembered(pin=pin).save(self._request_file(request))
        return pin

    def _request_file(self, request: object) -> Path:
        return self._root / f"request-{digest_of(request)[:16]}.json"
