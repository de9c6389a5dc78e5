"""A line that showed a sign, with the lines around it for a closer reading."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from buildkit.checks.diagnose.finding import Confidence, Finding
from buildkit.checks.diagnose.line_cleanup import clean

_LINES_KEPT = 40
_SHOWN_ABOVE, _SHOWN_BELOW = 2, 3


@dataclass
class Sighting:
    line: int
    text: str
    bytes_above: bytes
    bytes_below: bytes
    matched: int = 0
    """How many characters the phrase spelt out: of two that fit, the longer is more specific."""
    count: int = 0

    @cached_property
    def above(self) -> list[str]:
        return [_shown(line) for line in _lines(self.bytes_above)[-_LINES_KEPT:]]

    @cached_property
    def below(self) -> list[str]:
        return [_shown(line) for line in _lines(self.bytes_below)[:_LINES_KEPT]]

    def until(self, later: Sighting | None) -> list[str]:
        """The lines between this one and a later one, as far as they were kept."""
        lines = self.below[: max(0, later.line - self.line - 1)] if later else self.below
        margin = self.text.removesuffix(self.text.lstrip())  # pip indents a build's output.
        return [text.removeprefix(margin) for text in lines]

    def upwards(self) -> Iterator[Sighting]:
        """The lines above, nearest first, each as if it had been the one sighted."""
        lines = _lines(self.bytes_above)[-_LINES_KEPT:]
        below = self.text.encode() + b"\n" + self.bytes_below
        for line in range(self.line - 1, self.line - 1 - len(lines), -1):
            current = lines.pop()
            yield Sighting(line, _shown(current), b"\n".join([*lines, b""]), below, count=1)
            below = current + b"\n" + below

    def as_finding(
        self, file: str, cause: str, explanation: str, fix: str, confidence: Confidence
    ) -> Finding:
        return Finding(
            cause=cause,
            line=self.line,
            file=file,
            text=self.text,
            explanation=explanation,
            fix=fix,
            confidence=confidence,
            count=self.count,
            context=(*self.above[-_SHOWN_ABOVE:], self.text, *self.below[:_SHOWN_BELOW]),
        )


def _lines(data: bytes) -> list[bytes]:
    return data.removesuffix(b"\n").split(b"\n") if data else []


def _shown(line: bytes) -> str:
    """A terminal keeps only the last state of a progress bar."""
    return clean(line.rstrip(b"\r").rpartition(b"\r")[2])
