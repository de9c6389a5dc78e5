"""Search one block of a log without visiting each of its lines in Python.

Most lines of a large log differ from others only in their digits: ranks, times, addresses and
counters. So the search runs over the block's distinct *shapes* (its lines in lower case, without
digits), and the first line of a shape stands for the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice

from buildkit.checks.diagnose.digests import Digest, Sections, matching_rows
from buildkit.checks.diagnose.line_cleanup import clean
from buildkit.checks.diagnose.phrases import DIGITS, Phrase
from buildkit.checks.diagnose.reader import EDGE_BYTES, Block
from buildkit.checks.diagnose.sighting import Sighting

_LOWER_CASE = bytes(range(256)).lower()
_ROWS_AT_A_TIME = 500
_ROWS_TRIED = 200


class Page:
    """A block as rows. A bare carriage return starts a new row, but not a new line."""

    def __init__(self, block: Block, vocabulary: set[bytes]) -> None:
        self._block, self._vocabulary = block, vocabulary
        self._text = block.data.replace(b"\r", b"\n").replace(b"\t", b" ")
        self._shapes = Digest(self._text.translate(_LOWER_CASE, DIGITS).split(b"\n"))
        self._sections = Sections(self._shapes.text, vocabulary)
        self.words = self._sections.words
        """Those of the vocabulary that are here."""

    def repeats(self, other: Page) -> bool:
        """Whether this page has no shape that the other lacks."""
        return self._shapes.kinds <= other._shapes.kinds

    def may_hold(self, phrase: Phrase, *, in_warnings: bool = True) -> bool:
        """Whether the phrase is here, digits aside."""
        return next(self._sections.rows_with(phrase, in_warnings=in_warnings), None) is not None

    def holds(self, phrase: Phrase) -> bool:
        rows = self.first_rows(phrase, in_warnings=True, exact=phrase.has_digits)
        # Far down a log, a word that has only ever been in paths is not worth many tries.
        tries = _ROWS_TRIED if self._block.first_line == 1 else _ROWS_TRIED // 50
        return any(phrase.is_in(self._rows[row].lower()) for row in islice(rows, tries))

    def row(self, number: int) -> bytes:
        return self._rows[number]

    def first_rows(self, phrase: Phrase, *, in_warnings: bool, exact: bool) -> Iterator[int]:
        """The first row of each shape that may hold the phrase, or if `exact` of each text."""
        if not exact:
            kinds = self._sections.rows_with(phrase, in_warnings=in_warnings)
            yield from self._shapes.first_rows(kinds)
        elif self.may_hold(phrase, in_warnings=in_warnings):
            yield from self._exact.first_rows(matching_rows(phrase.pattern, self._lower_exact))

    def times(self, row: int, *, exact: bool) -> int:
        """How many rows one from `first_rows` stands for."""
        digest = self._exact if exact else self._shapes
        return digest.times[digest.rows[row]]

    def rows_upwards(self, phrase: Phrase, *, in_warnings: bool, below: int) -> Iterator[int]:
        """The rows that hold the phrase, last first, that lie below a given row."""
        if self.may_hold(phrase, in_warnings=in_warnings):
            for end in range(len(self._rows), below + 1, -_ROWS_AT_A_TIME):
                start = max(below + 1, end - _ROWS_AT_A_TIME)
                found = matching_rows(phrase.pattern, b"\n".join(self._rows[start:end]).lower())
                yield from reversed([start + row for row in found])

    @cached_property
    def _rows(self) -> list[bytes]:
        return self._text.split(b"\n")

    @cached_property
    def _exact(self) -> Digest:
        return Digest(self._rows)

    @cached_property
    def _lower_exact(self) -> bytes:
        return self._exact.text.lower()

    def line_number(self, row: int) -> int:
        if b"\r" not in self._block.data:
            return self._block.first_line + row
        return self._block.first_line + self._block.data.count(b"\n", 0, self._offset(row))

    def after(self, row: int) -> Page:
        """The rest of this page, below a row."""
        data, start = self._block.data, self._offset(row + 1)
        before = data[max(0, start - EDGE_BYTES) : start]
        rest = Block(data[start:], self.line_number(row + 1), before, self._block.after)
        return Page(rest, self._vocabulary)

    def above(self, line: int) -> Page:
        """The start of this page, up to a line."""
        first = self._block.first_line
        lines = self._block.data.split(b"\n", line - first)[: line - first]
        return Page(Block(b"\n".join(lines), first), self._vocabulary)

    def sighting(self, row: int, text: str, matched: int = 0) -> Sighting:
        block, offset = self._block, self._offset(row)
        start = block.data.rfind(b"\n", 0, offset) + 1
        end = block.data.find(b"\n", offset) + 1 or len(block.data)
        above = (block.before + block.data[max(0, start - EDGE_BYTES) : start])[-EDGE_BYTES:]
        below = (block.data[end : end + EDGE_BYTES] + block.after)[:EDGE_BYTES]
        return Sighting(self.line_number(row), text, above, below, matched)

    def last_line(self) -> Sighting:
        row = self._text.rstrip(b" \n\0").count(b"\n")  # Open MPI 5 ends a message with a NUL.
        return self.sighting(row, clean(self._rows[row]))

    @cached_property
    def _lengths_above(self) -> list[int]:
        return [0, *accumulate(map(len, self._rows))]

    def _offset(self, row: int) -> int:
        return self._lengths_above[row] + row
