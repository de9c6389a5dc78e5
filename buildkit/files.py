"""File helpers: reading users' text files, hashing, and atomic writes."""

import codecs
import contextlib
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from buildkit.errors import InputError


def read_user_text(path: Path, *, limit: int) -> str:
    """Decodes UTF-8, UTF-16 or Latin-1, with or without a BOM, and ends lines with LF."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", fix="Check the path.") from error
    if len(data) > limit:
        raise InputError(
            f"{path} is larger than the limit of {limit // 1024} KiB.",
            fix="Check that it is the file you meant.",
        )
    return decode(data).replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes) -> str:
    """Uses fixed rules, because libraries that guess the encoding misread short files."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def printable(text: str) -> str:
    """Replaces control characters, so that another user's text cannot take over a terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def last_lines(path: Path, count: int) -> list[str]:
    """The last lines of a log of any size. The list is empty if the log is missing."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 64 * 1024))
            return file.read().decode(errors="replace").splitlines()[-count:]
    except OSError:
        return []


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def have_same_bytes(one: str | Path, other: str | Path) -> bool:
    """Several times faster than filecmp, which reads 8 kB at a time and caches its answers."""
    with open(one, "rb", 0) as first, open(other, "rb", 0) as second:  # noqa: PTH123
        while (chunk := first.read(1 << 16)) == second.read(1 << 16):
            if not chunk:
                return True
    return False


def digest_of(value: object) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def list_files(root: Path) -> list[str]:
    """Every file and symbolic link below `root`, relative to it and sorted."""
    found, folders = [], [""]
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                else:
                    found.append(folder + entry.name)
    return sorted(found)


def is_inside(path: str | Path, folder: str | Path) -> bool:
    """Whether `path` is `folder` or lies below it, links resolved."""
    return Path(path).resolve().is_relative_to(Path(folder).resolve())


def umask_command() -> str:
    """The shell line that gives a script this process's umask."""
    return "umask " + Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0]


def _sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a new file's name. If the block succeeds, that file replaces `path` in one step."""
    part = _sibling(path)
    try:
        yield part
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def write_atomically(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path) as part:
        part.touch(0o600 if private else 0o666, exist_ok=False)
        with part.open("w", encoding="utf-8", errors="surrogateescape") as file:
            if not private:
                with contextlib.suppress(FileNotFoundError):  # A replaced file keeps its mode.
                    shutil.copymode(path, part)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())


def check_replaceable(path: Path, mark: bytes, flag: str) -> None:
    """Raises unless `path` is absent, empty, or an earlier output that has `mark` at its start."""
    if not os.path.lexists(path):
        return
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            start = file.read(1024)
        if not start or mark in start:
            return
    raise InputError(
        f"{path} exists, and buildkit did not write it.", fix=f"Give {flag} a different file name."
    )


def link_atomically(path: Path, target: Path) -> None:
    with replacing(path) as part:
        part.symlink_to(target)


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty folder on the same file system as `path`, removed afterwards unless renamed."""
    part = _sibling(path)
    part.mkdir()
    try:
        yield part
    finally:
        remove(part)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
