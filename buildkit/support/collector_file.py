"""Writing a copy of the single-file collector, for a user who does not have buildkit."""

from __future__ import annotations

from pathlib import Path

from buildkit import shipped
from buildkit.errors import InputError


def write_collector(path: Path) -> Path:
    """`path` may be a folder. Returns the file's path, and never replaces another file."""
    text = (shipped.PAYLOAD / "collector.py").read_text()
    try:
        path = path / "collector.py" if path.is_dir() else path
        if not path.exists():
            path.write_text(text)
        elif path.read_text(errors="replace") != text:
            raise InputError(f"{path} exists already.", fix="Remove it, or name another file.")
    except OSError as error:
        cause = f"Cannot write {path}: {error.strerror}."
        raise InputError(cause, fix="Check the path.") from error
    return path
