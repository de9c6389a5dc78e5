"""The SHA-256 of a build's files. The inventory has only sizes, so that it is quick to check."""

from __future__ import annotations

import base64
import contextlib
import csv
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from buildkit.files import file_digest
from buildkit.formats import Stored

CHECKSUMS = "checksums.json"
#: A .pyc starts with its magic number, its flags, and its source's time and size.
_HEADER_BYTES = 16
#: Several hide a network file system's latency. On few cores they only compete for the GIL.
_READERS = min(4, max(1, len(os.sched_getaffinity(0)) // 2))
_BATCH_FILES = 50
#: Hashing a large file releases the GIL, so those are read side by side even on few cores.
_LARGE_BYTES, _LARGE_READERS = 4 << 20, 4


class Checksums(Stored):
    FORMAT = "buildkit-checksums"

    files: dict[str, str]
    #: Each .pyc's header in hexadecimal, and its SHA-256.
    bytecode: dict[str, tuple[str, str]] = {}

    @classmethod
    def take(cls, prefix: Path, sizes: Mapping[str, int], names: Iterable[str]) -> Checksums:
        """Reads only the files that the installer has not hashed. `names` includes bytecode."""
        files = _from_wheel_records(prefix, sizes)
        for name in sizes.keys() - files.keys():
            if not (prefix / name).is_symlink():
                files[name] = file_digest(prefix / name)
        compiled = (name for name in names if name.startswith("lib/") and name.endswith(".pyc"))
        bytecode = {name: _fingerprint((prefix / name).read_bytes()) for name in compiled}
        return cls(files=files, bytecode=bytecode)

    @classmethod
    def of(cls, prefix: Path, sizes: Mapping[str, int]) -> Checksums:
        """The stored checksums or, if the build has none, those in its packages' RECORD files."""
        stored = cls.load_if_intact(prefix / CHECKSUMS)
        return stored or cls(files=_from_wheel_records(prefix, sizes))

    def is_intact(self, path: Path, name: str, size: int) -> bool:
        """Whether `path` holds what the build's file `name` should."""
        try:
            wanted = self.files.get(name)
            return path.lstat().st_size == size and (not wanted or file_digest(path) == wanted)
        except PermissionError:
            raise
        except OSError:
            return False

    def damaged_files(self, prefix: Path, sizes: Mapping[str, int]) -> list[str]:
        def damaged_among(names: list[str]) -> list[str]:
            return [name for name in names if not self.is_intact(prefix / name, name, sizes[name])]

        small = [name for name, size in sizes.items() if size < _LARGE_BYTES]
        large = [[name] for name, size in sizes.items() if size >= _LARGE_BYTES]
        batches = [small[at : at + _BATCH_FILES] for at in range(0, len(small), _BATCH_FILES)]
        with ThreadPoolExecutor(_READERS) as pool, ThreadPoolExecutor(_LARGE_READERS) as others:
            found = [pool.map(damaged_among, batches), others.map(damaged_among, large)]
            return sorted(name for results in found for damaged in results for name in damaged)

    def is_bad_bytecode(self, name: str, code: bytes) -> bool:
        """Python writes a .pyc anew when its source's time changes, and then the header differs."""
        (header, digest), known = _fingerprint(code), self.bytecode.get(name)
        return known is not None and known[0] == header and known[1] != digest

    def damaged_bytecode(self, prefix: Path) -> list[str]:
        damaged = []
        for name in self.bytecode:
            with contextlib.suppress(FileNotFoundError):  # Python does without it.
                damaged += [name] * self.is_bad_bytecode(name, (prefix / name).read_bytes())
        return damaged


def _fingerprint(code: bytes) -> tuple[str, str]:
    return code[:_HEADER_BYTES].hex(), hashlib.sha256(code).hexdigest()


def _from_wheel_records(prefix: Path, sizes: Mapping[str, int]) -> dict[str, str]:
    """Leaves out a file that several packages bring in different versions."""
    found = defaultdict(set)
    for record in prefix.glob("lib/python*/site-packages/*.dist-info/RECORD"):
        packages = record.parent.parent.relative_to(prefix)
        with contextlib.suppress(ValueError, csv.Error):  # A RECORD can be damaged too.
            for path, digest, size in csv.reader(record.read_text(encoding="utf-8").splitlines()):
                name, (kind, _, value) = os.path.normpath(packages / path), digest.partition("=")
                # A shared package's RECORD does not know this build's scripts.
                if kind == "sha256" and path[:2] != ".." and size == str(sizes.get(name)):
                    found[name].add(base64.urlsafe_b64decode(value + "==").hex())
    return {name: digests.pop() for name, digests in found.items() if len(digests) == 1}
