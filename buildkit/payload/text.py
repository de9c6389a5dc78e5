"""Reading text in any encoding, and cutting and searching it."""

import gzip
import io
import re
import zlib
from pathlib import Path
from typing import Any

MAX_FILE_BYTES = 2 << 20
READ_ERRORS = (OSError, ValueError, EOFError, zlib.error)


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def open_text(path: Path) -> io.TextIOWrapper:
    """Also decodes gzip and UTF-16, because secrets in them would otherwise go unnoticed."""
    if not path.is_file():
        raise OSError("there is no such file")
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    with opener(str(path), "rb") as file:
        start = file.read(2)
    encoding = "utf-16" if start in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    if start.count(0) == 1:
        encoding = "utf-16-le" if start[0] else "utf-16-be"
    errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
    return io.TextIOWrapper(opener(str(path), "rb"), encoding, errors, newline="")


def read_text(path: object) -> str:
    try:
        with open_text(Path(str(path))) as file:
            return file.read(MAX_FILE_BYTES)
    except READ_ERRORS:
        return ""


def first_lines(text: str, size: int) -> str:
    """At most `size` characters. It never cuts a word, as half a secret is not recognised."""
    if len(text) <= size:
        return text
    return text[: text.rfind("\n", 0, size) + 1 or text.rfind(" ", 0, size) + 1]


def first_match(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.M)
    return match[1].strip() if match else ""
