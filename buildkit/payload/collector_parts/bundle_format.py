"""What identifies a bundle."""

from pathlib import Path

from ..text import READ_ERRORS, open_text

FORMAT, VERSION = "buildkit-bundle", 1
INDEX = "bundle.json"


def is_bundle(path: Path) -> bool:
    """Looks only at the first member's name, so a truncated bundle also counts."""
    try:
        with open_text(path) as file:
            return file.read(100).rstrip("\0") == "bundle/" + INDEX
    except READ_ERRORS:
        return False
