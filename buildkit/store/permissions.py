"""Gives the owner's group access to what the tool made, whatever the umask. Others get nothing new.

Call these only on what was just made. A later call would undo the owner's own `chmod`.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path


def share(*paths: str | Path, also: int = 0) -> None:
    """Lets the group read them, and run or enter what the owner can. Links are not followed."""
    for path in paths:
        # What is gone needs nothing, and what a colleague made was opened by that colleague's run.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            mode = os.lstat(path).st_mode
            wanted = mode | stat.S_IRGRP | (stat.S_IXGRP if mode & stat.S_IXUSR else 0) | also
            if wanted != mode and not stat.S_ISLNK(mode):
                Path(path).chmod(stat.S_IMODE(wanted))


def share_tree(root: Path) -> None:
    for folder, _, names in os.walk(root):
        share(folder, *(f"{folder}/{name}" for name in names))


def make_shared_folder(path: Path) -> None:
    """Makes the folder and its missing parents. Those that exist stay as they are."""
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    share(*missing)


def closed_folders(paths: Iterable[str | Path]) -> list[Path]:
    """The folders on the way to `paths` that only their owner can enter."""
    on_the_way = {folder for path in paths for folder in Path(path).resolve().parents}
    return sorted(
        folder
        for folder in on_the_way
        if os.access(folder, os.F_OK) and not folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH)
    )
