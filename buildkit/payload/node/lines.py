"""Keeps the lines of different ranks apart.

Launchers forward whatever one read gave them, so they cut a line that is long or written in parts,
and put another rank's text in the gap. Ranks therefore send their output as frames, and `launch`
joins them again. A frame is one line of 256 bytes, which divides every launcher's read size.
"""

from __future__ import annotations

import base64
import math
import os
import re
import select
import struct
import time
from collections.abc import Iterator

#: The rank, its stream (1 or 2), the text's length, and the text.
_FRAME = struct.Struct("!IBB183s")
_TEXT_BYTES = 183
_MARK = b"\x1eBK"
_FRAMED_LINE = re.compile(re.escape(_MARK) + rb"([A-Za-z0-9+/]{252})\n")
#: An unfinished line longer than this is binary data, and is not held back.
_LONGEST_LINE = 1 << 20


def to_frames(rank: int, stream: int, text: bytes) -> bytes:
    parts = (text[start : start + _TEXT_BYTES] for start in range(0, len(text), _TEXT_BYTES))
    packed = (_FRAME.pack(rank, stream, len(part), part) for part in parts)
    return b"".join(_MARK + base64.b64encode(frame) + b"\n" for frame in packed)


def from_frames(lines: bytes) -> Iterator[tuple[int | None, int, bytes]]:
    """Yields the rank, the stream and the text. The rank is None for the launcher's own output."""
    for index, part in enumerate(_FRAMED_LINE.split(lines)):
        if index % 2:
            rank, stream, length, text = _FRAME.unpack(base64.b64decode(part))
            yield rank, stream, text[:length]
        elif part:
            yield None, 2, part


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # A launcher may have made a shared descriptor non-blocking.
            select.select([], [descriptor], [])


class LineWriter:
    """Writes the text of several sources to one descriptor, never two of them on one line."""

    def __init__(self, descriptor: int, prompt_seconds: float = math.inf) -> None:
        """After `prompt_seconds` of silence, an unfinished line is shown, as a prompt must be."""
        self._descriptor, self._prompt_seconds = descriptor, prompt_seconds
        #: Each source's unfinished line, and when it last grew.
        self._held: dict[object, tuple[bytes, float]] = {}
        #: The source whose text is on the current line.
        self._owner: object = None

    def write(self, source: object, text: bytes) -> None:
        text = self._held.pop(source, (b"", 0))[0] + text
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1  # A progress bar has only \r.
        end = len(text) if len(text) - end > _LONGEST_LINE else end
        if text[end:]:
            self._held[source] = text[end:], time.monotonic()
        self._show(source, text[:end])

    def show_prompts(self) -> None:
        for source, (_, since) in list(self._held.items()):
            if time.monotonic() - since >= self._prompt_seconds:
                self._show(source, self._held.pop(source)[0])

    def close(self, *, end_line: bool) -> None:
        self._prompt_seconds = 0
        self.show_prompts()
        if end_line and self._owner is not None:
            self._show(self._owner, b"\n")

    def _show(self, source: object, text: bytes) -> None:
        if text:
            start = b"" if self._owner in (None, source) else b"\n"
            self._owner = None if text.endswith(b"\n") else source
            write_all(self._descriptor, start + text)
