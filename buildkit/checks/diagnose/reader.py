"""Turn a file, folder or stream into blocks of UTF-8 without colours, in bounded memory."""

from __future__ import annotations

import codecs
import gzip
import io
import itertools
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from buildkit.checks.diagnose.line_cleanup import plain_punctuation
from buildkit.errors import InputError

BLOCK_BYTES = 1024 * 1024
# A line longer than a block is cut, and this much is read twice so that no message is split.
_OVERLAP_BYTES = 1024
EDGE_BYTES = 16 * 1024

_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"\xfd7zXZ\x00": "xz data",
    b"BZh91AY": "bzip2 data",
    b"\x28\xb5\x2f\xfd": "zstd data",
    b"PK\x03\x04": "a zip archive",
    b"\x7fELF": "a program, library or core file",
    b"!<arch>\n": "a static library",
}
# UTF-32's mark starts with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Colours and cursor movement; titles and hyperlinks; character sets.
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\([0-B])")
_COMMON_ESCAPES = (b"\x1b[m\x1b[K", b"\x1b[01m\x1b[K", b"\x1b[01;35m\x1b[K")


class _NotALogError(InputError):
    """Fatal for a file that the user named; in a folder such a file is passed over."""


@dataclass(frozen=True)
class Block:
    """Whole lines of a log, or a part of one very long line."""

    data: bytes
    first_line: int
    before: bytes = b""
    after: bytes = b""


def open_logs(log: Path | BinaryIO) -> Iterator[tuple[str, Iterator[Block]]]:
    """Yield the name and blocks of each log; those of a folder oldest first."""
    if not isinstance(log, Path):
        yield "-", _read(log, "standard input")
    elif not os.path.isdir(log):  # noqa: PTH112 (Path.is_dir raises where opening explains)
        yield str(log), _read(log, str(log))
    else:
        yield from _open_folder(log)


def _open_folder(folder: Path) -> Iterator[tuple[str, Iterator[Block]]]:
    def refuse(error: OSError) -> None:
        raise _unreadable(error.filename, error)

    try:
        paths = [
            Path(parent, name)
            for parent, _, names in os.walk(folder, onerror=refuse)
            for name in names
        ]
        # Opening a pipe would wait for ever, and a link beside its target would count twice.
        files = {path.resolve(): path for path in sorted(paths) if path.is_file()}
        oldest_first = sorted(files.values(), key=lambda path: path.stat().st_mtime_ns)
    except OSError as error:
        raise _unreadable(error.filename, error) from error
    found = False
    for path in oldest_first:
        blocks = _read(path, str(path))
        try:
            first = list(itertools.islice(blocks, 1))
        except _NotALogError:
            continue
        found = True
        yield str(path), itertools.chain(first, blocks)
    if not found:
        raise InputError(f"{folder} holds no logs", fix="Name a log, or a folder that has one.")


def _unreadable(name: object, error: OSError) -> InputError:
    missing = isinstance(error, FileNotFoundError)
    return InputError(
        f"cannot read the log {name}: {error.strerror or error}",
        fix="Check the path, or give - to read standard input."
        if missing
        else "Check the path and its permissions, or ask its owner for a copy.",
    )


def _read(log: Path | BinaryIO, name: str) -> Iterator[Block]:
    try:
        with log.open("rb") if isinstance(log, Path) else nullcontext(log) as stream:
            yield from _number(_without_scraps(_cut_at_lines(_as_utf8(_unpacked(stream, name)))))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{name} is a damaged or incomplete gzip file: {error}",
            fix="Copy it again, or read what is left: zcat FILE | buildkit diagnose --log -",
        ) from error
    except OSError as error:
        raise _unreadable(name, error) from error


class _Replay(io.BytesIO):
    """The start of a stream that cannot seek, followed by the rest of it."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        super().__init__(head)
        self._rest = rest

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size) or self._rest.read(-1 if size is None else size)


def _read_full(read: Callable[[int], bytes]) -> bytes:
    """A block's worth, also from a pipe that hands over a few bytes at a time."""
    parts, wanted = [], BLOCK_BYTES
    while wanted and (part := read(wanted)):
        parts.append(part)
        wanted -= len(part)
    return b"".join(parts)


def _unpacked(stream: BinaryIO, name: str) -> Iterator[bytes]:
    read: Callable[[int], bytes] = stream.read
    head = _read_full(read)
    if head.startswith(_GZIP):
        read = gzip.GzipFile(fileobj=_Replay(head, stream), mode="rb").read
        head = _read_full(read)
    # Reading these as text would find nothing, which would pass for a healthy log.
    kind = next((kind for magic, kind in _OTHER_FORMATS.items() if head.startswith(magic)), None)
    if kind or head[257:263] in (b"ustar\0", b"ustar "):
        raise _NotALogError(
            f"{name} is {kind or 'a tar archive'}, not a log",
            fix="Give a text file, a gzip of one or a folder; unpack anything else first.",
        )
    yield head
    if len(head) == BLOCK_BYTES:
        yield from iter(partial(_read_full, read), b"")


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # Without a mark, mostly-ASCII UTF-16 has a zero in every other byte.
    sample = head[:4096]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 and min(even, odd) < len(sample) / 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = next(chunks)
    if encoding := _wide_encoding(head):
        for text in codecs.iterdecode(itertools.chain([head], chunks), encoding, "replace"):
            yield text.encode()
    else:
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from chunks


def _cut_at_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        if end := data.rfind(b"\n") + 1:
            yield data[:end]
            rest = data[end:]
        elif len(data) < BLOCK_BYTES:
            rest = data
        else:
            # Cut between words: "rank 0 of 16" must not be read as "rank 0 of 1".
            end = data.rfind(b" ", -_OVERLAP_BYTES) + 1 or len(data)
            start = end - _OVERLAP_BYTES
            yield data[:end]
            rest = data[max(start, data.find(b" ", start, start + 100)) :]
    if rest:
        yield rest


def _without_scraps(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """How a log ends is judged from its last block, so that must not be a mere line or two."""
    held = b""
    for piece in pieces:
        if held.endswith(b"\n") and len(piece) < EDGE_BYTES and len(held) < 2 * BLOCK_BYTES:
            held += piece
        else:
            yield from [held] if held else ()
            held = piece
    yield from [held] if held else ()


def _plain(data: bytes) -> bytes:
    if b"\x1b" in data:
        # GCC writes a dozen of these for each warning, and replace() is the faster way.
        if data.count(b"\x1b", 0, 10_000) > 200:
            for escape in _COMMON_ESCAPES:
                data = data.replace(escape, b"")
        data = _ESCAPE.sub(b"", data)
    return plain_punctuation(data.replace(b"\r\n", b"\n") if b"\r" in data else data)


def _number(pieces: Iterator[bytes]) -> Iterator[Block]:
    line, before = 1, b""
    for data, following in itertools.pairwise(itertools.chain(map(_plain, pieces), [b""])):
        ends_line = data.endswith(b"\n")
        yield Block(data, line, before, following[:EDGE_BYTES] if ends_line else b"")
        line += data.count(b"\n")
        before = data[-EDGE_BYTES:] if ends_line else b""
