"""Collecting logs, and trimming long ones."""

import io
import os
import re
from pathlib import Path
from typing import Dict, Iterator, List, Set, Tuple

from ..text import READ_ERRORS, first_lines, open_text, to_text
from .collection import Collection, member_name

LOG_BLOCK = 256 << 10
_MAX_LOGS = 16
_COLOURS = re.compile(r"\x1b\[[\d;]*[mK]")
#: The phrases to keep from a long log, and how many lines to keep after each. Every phrase has
#: its own size limit, so that many matches of one do not crowd out the others.
_ERROR_PHRASES = {
    **dict.fromkeys(("error:", "error ", "fatal", "failed", "killed", "abort", "signal"), 12),
    **dict.fromkeys(("undefined", "cannot", "not find", "no space", "quota", "cancelled"), 6),
    "rank 0 of 1": 2,
    "not compiling": 2,
    "traceback": 60,
    "* summary *": 150,
}


def add_log(collection: Collection, path: Path, about: str = "a log", into: str = "logs/") -> None:
    """Adds a log file, or the newest files in a folder."""
    if os.path.isdir(str(path)):  # noqa: PTH112 (Path.is_dir raises in a closed folder)
        files = _files_by_age(collection, path)
        if len(files) > _MAX_LOGS:
            collection.note(f"Only the {_MAX_LOGS} newest files in {path} are included.")
        for file in files[-_MAX_LOGS:]:
            add_log(collection, file, about, into)
        return
    try:
        with open_text(path) as log:
            text = log.read(2 * LOG_BLOCK) + log.readline(LOG_BLOCK)
            if text[:4096].count("\0") > 8:
                raise ValueError("it is not text")
            if len(text) >= 2 * LOG_BLOCK:
                text, about = _trimmed(text, log, collection), about + ", trimmed"
    except READ_ERRORS as error:
        collection.note_left_out(path, error)
        return
    collection.add(member_name(into, path), _COLOURS.sub("", text), about, path)


def _files_by_age(collection: Collection, path: Path) -> List[Path]:
    ages = {}
    walk = os.walk(str(path), onerror=lambda error: collection.note_left_out(error.filename, error))
    for file in (Path(folder, name) for folder, _, names in walk for name in names):
        with collection.noting_unreadable():
            if file.is_file():
                ages[file] = file.stat().st_mtime
    return sorted(ages, key=ages.__getitem__)


def _trimmed(block: str, log: io.TextIOWrapper, collection: Collection) -> str:
    """Keeps the start of a long log, the lines around its errors, and its end."""
    kept = [first_lines(block, LOG_BLOCK // 4)]
    block = block[len(kept[0]) :]
    allowance, skipped = dict.fromkeys(_ERROR_PHRASES, LOG_BLOCK // 12), 0
    seen: Set[str] = set()
    while block:
        following = log.read(LOG_BLOCK) + log.readline(LOG_BLOCK)
        if following and collection.seconds_left < 2:
            collection.note(f"Time ran out while reading {log.name}. Raise --seconds.")
            following, raw = "[The rest was not searched]\n", log.buffer
            if isinstance(raw, io.BufferedReader) and log.encoding == "utf-8-sig":
                raw.seek(-LOG_BLOCK // 4, os.SEEK_END)
                following += to_text(raw.read(LOG_BLOCK // 4)).partition("\n")[2]
        if len(following) < LOG_BLOCK:
            block, following = block + following, ""
        spans = list(_around_errors(block, allowance, seen))
        if not following:
            gap = re.compile(r"\n|\Z" if "\n" in block[-LOG_BLOCK // 2 : -1] else r"\s|\Z")
            tail = gap.search(block, max(0, len(block) - LOG_BLOCK // 2))
            spans.append((tail.end() if tail else 0, len(block)))
        position = 0
        for start, end in sorted(spans):
            skipped += block.count("\n", position, max(start, position))
            if end > position:
                kept += [f"[{skipped:,} lines left out]\n"] if skipped else []
                kept.append(block[max(start, position) : end])
                position, skipped = end, 0
        skipped += block.count("\n", position)
        block = following
    return "".join(kept)


def _around_errors(
    block: str, allowance: Dict[str, int], seen: Set[str]
) -> Iterator[Tuple[int, int]]:
    lower = block.encode("ascii", "replace").lower()  # Keeps the offsets of `block`.
    for phrase, lines_after in _ERROR_PHRASES.items():
        found = lower.find(phrase.encode())
        while found >= 0 and allowance[phrase] > 0:
            start = block.rfind("\n", 0, found) + 1
            end = line_end = block.find("\n", found) + 1 or len(block)
            shape = re.sub(r"[\d/]\S*", "", block[found : min(end, found + 120)])
            if shape not in seen and end - start < LOG_BLOCK // 16:
                seen.add(shape)
                for _ in range(4):
                    start = block.rfind("\n", max(0, found - 4096), max(0, start - 1)) + 1 or start
                for _ in range(lines_after):
                    end = block.find("\n", end, line_end + 16384) + 1 or end
                allowance[phrase] -= end - start
                yield start, end
            found = lower.find(phrase.encode(), line_end)
