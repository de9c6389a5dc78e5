"""Reading a record or a lock file that someone sent in place of a bundle."""

from __future__ import annotations

from pathlib import Path

from buildkit.errors import InputError
from buildkit.formats import DamagedFileError
from buildkit.lock.lockfile import LockFile
from buildkit.store.builds import Record
from buildkit.support.archive import MAX_BYTES


def is_json(file: Path) -> bool:
    """Whether the file starts like a JSON object, also in UTF-16 or after a byte order mark."""
    try:
        with file.open("rb") as opened:
            start = opened.read(64).translate(None, b"\0\xff\xfe\xef\xbb\xbf").lstrip()
        return start.startswith(b"{") and file.stat().st_size <= MAX_BYTES
    except OSError:
        return False  # Opening it as a bundle then reports the error.


def load_record_or_lock(file: Path) -> Record | LockFile:
    try:
        stored = Record.load_if_intact(file) or LockFile.load(file)
        _ = lock_of(stored).site
    except (DamagedFileError, ValueError, RecursionError) as error:
        raise InputError(
            f"{file} is not a valid record or lock file.",
            fix="Give a bundle, or a build's record.json as buildkit wrote it.",
        ) from error
    return stored


def lock_of(stored: Record | LockFile) -> LockFile:
    return stored.lock if isinstance(stored, Record) else stored
