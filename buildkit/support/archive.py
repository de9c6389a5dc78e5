"""Unpacking an archive from someone else: only plain files, inside one folder, up to a limit."""

from __future__ import annotations

import gzip
import io
import tarfile
import zlib
from pathlib import Path

from buildkit.errors import InputError

MAX_BYTES = 128 * 1024 * 1024
MAX_FILES = 20_000
_MAX_DEPTH = 64


class BadBundleError(InputError):
    def __init__(self, archive: Path, reason: str) -> None:
        super().__init__(
            f"{archive} is not a usable bundle: {printable(reason)}.",
            fix="Ask the user to send the .tar.gz from `buildkit bundle` again, unchanged.",
        )


def printable(text: str) -> str:
    """Escapes the control characters in someone else's text, so a terminal does not obey them."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def is_plain_path(name: str) -> bool:
    """Whether a name stays below the folder that it is joined to."""
    parts = name.split("/")
    return len(parts) <= _MAX_DEPTH and "\0" not in name and not {"", ".", ".."} & set(parts)


def unpack(archive: Path, folder: Path) -> None:
    """Writes what the archive's one top folder holds into the empty `folder`."""
    data = _decompressed(archive)
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
            for count, member in enumerate(tar, 1):
                if count > MAX_FILES:
                    raise BadBundleError(archive, f"it holds more than {MAX_FILES:,} files")
                if not member.isdir():
                    _write(archive, member, data, folder)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise BadBundleError(archive, f"it is damaged, or not a tar archive ({error})") from error


def _decompressed(archive: Path) -> bytes:
    """Reads to the end, which tests gzip's checksum. A browser may have unzipped the file."""
    try:
        with archive.open("rb") as file:
            is_zipped = file.peek(2)[:2] == b"\x1f\x8b"
            data = (gzip.GzipFile(fileobj=file) if is_zipped else file).read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadBundleError(archive, f"it is cut short or damaged ({error})") from error
    except OSError as error:
        raise InputError(
            f"Cannot read {archive}: {error.strerror}.", fix="Check the path."
        ) from error
    if len(data) > MAX_BYTES:
        raise BadBundleError(archive, f"it unpacks to more than {MAX_BYTES >> 20} MiB")
    return data


def _write(archive: Path, member: tarfile.TarInfo, data: bytes, folder: Path) -> None:
    name = member.name.removeprefix("./")
    if not is_plain_path(name):
        raise BadBundleError(archive, f"{name[:200]} would lie outside its folder")
    if not member.isreg() or member.issparse():
        raise BadBundleError(archive, f"{name[:200]} is a link or a special file")
    content = data[member.offset_data : member.offset_data + member.size]
    if len(content) != member.size:
        raise BadBundleError(archive, f"{name[:200]} is cut short")
    path = folder / (name.partition("/")[2] or name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except (FileExistsError, NotADirectoryError) as error:
        raise BadBundleError(archive, f"it holds {name[:200]} twice") from error
    except OSError as error:
        raise BadBundleError(archive, f"{name[:200]}: {error.strerror}") from error
    path.chmod(0o755 if member.mode & 0o100 else 0o644)
