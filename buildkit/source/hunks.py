"""Finds the one place in a file that each hunk of a patch is meant for.

`git apply` takes the nearest lines that match, even in another function. So the place is decided
here, and git is given a patch whose line numbers are exact.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_HEADER = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")
#: A line that `git diff` takes for the start of a function, apart from labels such as `public:`.
_FUNCTION = re.compile(rb"(?!\w+:\s*$)[A-Za-z_$]")


class PlacementError(Exception):
    """Says why a hunk has no certain place."""


@dataclass
class Hunk:
    #: The index of its @@ line in the patch.
    at: int
    old_start: int
    new_start: int
    #: The function that its @@ line names.
    heading: bytes
    #: Each line's mark (a space, - or +) and its text.
    body: list[tuple[bytes, bytes]] = field(default_factory=list)

    @property
    def old(self) -> list[bytes]:
        return [text for mark, text in self.body if mark != b"+"]

    @property
    def new(self) -> list[bytes]:
        return [text for mark, text in self.body if mark != b"-"]


@dataclass
class FileChange:
    #: The index of its first line in the patch.
    at: int
    #: The file's name after the change, and before it. A new or removed file has only one.
    names: list[str]
    hunks: list[Hunk] = field(default_factory=list)


def _lines(data: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _name(line: bytes) -> list[str]:
    """The path of a `---` or `+++` line, without its first folder."""
    name = line[4:].rstrip(b"\r\n").partition(b"\t")[0]
    if name.startswith(b'"'):
        name = name[1:-1].decode("unicode_escape").encode("latin-1")
    return [] if name == b"/dev/null" else [os.fsdecode(name.split(b"/", 1)[-1])]


def read_changes(patch: bytes) -> list[FileChange]:
    """The changes to text in a patch that git has found well-formed."""
    lines, changes = _lines(patch), list[FileChange]()
    index, diff_line = 0, None
    while index < len(lines):
        line, index = lines[index], index + 1
        if line.startswith(b"diff "):
            diff_line = index - 1
        elif line.startswith(b"+++ ") and lines[index - 2].startswith(b"--- "):
            start = index - 2 if diff_line is None else diff_line
            changes.append(FileChange(start, _name(line) + _name(lines[index - 2])))
            diff_line = None
        elif changes and (header := _HEADER.match(line)):
            hunk = Hunk(index - 1, int(header[1]), int(header[3]), header[5].strip())
            old, new = int(header[2] or 1), int(header[4] or 1)
            while index < len(lines) and (old > 0 or new > 0 or lines[index].startswith(b"\\")):
                # An editor may have removed the space of an empty context line.
                line, index = (b" \n" if lines[index] == b"\n" else lines[index]), index + 1
                if (mark := line[:1]) == b"\\":  # "No newline at end of file"
                    hunk.body[-1:] = [(m, text.removesuffix(b"\n")) for m, text in hunk.body[-1:]]
                    continue
                hunk.body.append((mark, line[1:]))
                old, new = old - (mark != b"+"), new - (mark != b"-")
            changes[-1].hunks.append(hunk)
    return changes


def split_commits(patch: bytes) -> list[bytes]:
    """Parts that each change a file only once. A mailbox of commits may change it many times."""
    starts, seen = [0], set[str]()
    for change in read_changes(patch):
        if seen & set(change.names):
            starts, seen = [*starts, change.at], set()
        seen |= set(change.names)
    lines = _lines(patch)
    return [b"".join(lines[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]


def place(patch: bytes, tree: Path, only: Sequence[str], *, is_applied: bool) -> bytes:
    """The patch with the line numbers of `tree`, which has it applied already or not at all."""
    lines = _lines(patch)
    for change in read_changes(patch):
        if only and not set(change.names) & set(only):
            continue
        files = [tree / name for name in change.names if not (tree / name).is_symlink()]
        file = next((file for file in files if file.is_file()), None)
        if not file or len(change.names) == 1:  # git compares a new or removed file whole.
            continue
        text = _lines(file.read_bytes())
        growth, offset, previous = 0, 0, -1
        for number, hunk in enumerate(change.hunks, 1):
            where = f"hunk {number} of {change.names[0]}, at line {hunk.old_start},"
            start, has_change = _choose(hunk, text, offset, where)
            if has_change != is_applied:
                raise PlacementError(f"{where} is in the source already, and other hunks are not.")
            if start <= previous:
                raise PlacementError(f"{where} matches only above the hunk before it.")
            previous, offset = start, start + 1 - (hunk.new_start if is_applied else hunk.old_start)
            old, new = (start - growth, start) if is_applied else (start, start + growth)
            sizes = len(hunk.old), len(hunk.new)
            # Only a hunk without lines on one side can start at line 0.
            old, new = old + bool(sizes[0]), new + bool(sizes[1])
            lines[hunk.at] = b"@@ -%d,%d +%d,%d @@\n" % (old, sizes[0], new, sizes[1])
            growth += sizes[1] - sizes[0]
    return b"".join(lines)


def _choose(hunk: Hunk, text: list[bytes], offset: int, where: str) -> tuple[int, bool]:
    """The index of the hunk's first line in the file, and whether its change is there already.

    `offset` is how many lines the hunk before it has moved.
    """
    before, after = (set(_matches(hunk, lines, text)) for lines in (hunk.old, hunk.new))
    if len(hunk.old) > len(hunk.new):
        after -= before  # The lines to remove are still there, though they look like the next ones.
    found = [(start, False) for start in before] + [(start, True) for start in after]
    layout = [one for one in found if _is_in_function(hunk, one[0], text) is not False]
    named = [(hunk.old_start - 1 + offset, False), (hunk.new_start - 1 + offset, True)]
    choices = [one for one in layout if one in named] or layout
    numbers = ", ".join(str(start + 1) for start, _ in sorted(choices or found)[:5])
    if not found:
        raise PlacementError(f"{where} does not match the source.")
    if not choices:
        function = hunk.heading.decode(errors="replace")
        raise PlacementError(f"{where} matches only outside `{function}`, at line {numbers}.")
    if len(choices) > 1:
        raise PlacementError(f"{where} could be meant for several places: lines {numbers}.")
    start, is_done = choices[0]
    if is_done and choices[0] not in named and not _is_in_function(hunk, start, text):
        raise PlacementError(
            f"{where} does not match. Line {numbers} has its change, but may be another function."
        )
    return start, is_done


def _matches(hunk: Hunk, lines: list[bytes], text: list[bytes]) -> Iterator[int]:
    """As in git, a hunk at line 1 starts its file, and one without trailing context ends it."""
    last = len(text) - len(lines)
    must_end = hunk.body[-1][0] != b" "
    for start in range(max(last, 0) if must_end else 0, 1 if hunk.old_start <= 1 else last + 1):
        if text[start : start + len(lines)] == lines:
            yield start


def _is_in_function(hunk: Hunk, start: int, text: list[bytes]) -> bool | None:
    """Whether `start` is in the function that the hunk names. None if that cannot be told."""
    first_change = next((i for i, (mark, _) in enumerate(hunk.body) if mark != b" "), 0)
    if any(_FUNCTION.match(line) for _, line in hunk.body[:first_change]):
        return True  # The function starts within the hunk's own context.
    is_heading = [bool(hunk.heading) and line.strip().startswith(hunk.heading) for line in text]
    above = (i for i in reversed(range(start)) if is_heading[i] or _FUNCTION.match(text[i]))
    if (nearest := next(above, None)) is None and not hunk.heading:
        return True
    return (nearest is not None and is_heading[nearest]) if any(is_heading) else None
