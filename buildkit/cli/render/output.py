"""The two consoles. Results go to stdout; with --json, all but the document goes to stderr."""

import dataclasses
import io
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from buildkit.redaction import without_secrets


def console(*, stderr: bool = False) -> Console:
    """Text from manifests and logs is never markup, and long lines stay whole for copying."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def tolerate_encoding_errors() -> None:
    """Text from a manifest or a log must print without an encoding error in any locale."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_utf8 = stream.encoding.lower() == "utf-8"
            stream.reconfigure(errors="surrogateescape" if is_utf8 else "backslashreplace")


def print_json(document: object) -> None:
    def plain(value: Any) -> object:
        return dataclasses.asdict(value) if dataclasses.is_dataclass(type(value)) else str(value)

    print(json.dumps(document, indent=2, default=plain))


def print_rows(rows: Iterable[Sequence[str]], *, header: bool = False) -> None:
    """Aligned columns. The last one runs on, so that no path or id is ever cut."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    out = console()
    for index, row in enumerate(table):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        out.print(line.rstrip(), style="bold" if header and index == 0 else None)


def fix_line(fix: str) -> str:
    """`buildkit` may not be on PATH, so the fix names the tool as it was started."""
    return "fix: " + re.sub(r"(`|\$\()buildkit (?=[a-z])", lambda m: f"{m[1]}{own_command()} ", fix)


def own_command(*words: str) -> str:
    """A command line that starts this tool again, and that the user can paste."""
    started = Path(sys.argv[0])
    if launcher := os.environ.get("BUILDKIT_COMMAND"):
        program = [launcher]
    elif started.is_dir() or started.suffix == ".py":  # A job's copy of the tool, or tasks.py.
        program = [sys.executable, "-I", str(started.absolute())]
    else:
        is_on_path = Path(shutil.which(started.name) or "").resolve() == started.resolve()
        program = [started.name if is_on_path else sys.argv[0]]
    return shlex.join([*program, *map(without_secrets, words)])


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} GiB"
