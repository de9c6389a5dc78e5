"""The user's own folder on a disk that all users of a node can write to."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from buildkit.errors import BuildkitError


def private_folder(disk: Path) -> Path:
    folder = disk.resolve() / f"buildkit-{os.geteuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # In a user namespace, root's files appear under another uid.
    trusted = (os.geteuid(), 0, Path("/").stat().st_uid)
    for path in (folder, *folder.parents):
        status = path.lstat()
        is_sticky = path != folder and status.st_mode & stat.S_ISVTX
        is_open = status.st_mode & 0o022 and not is_sticky
        if status.st_uid not in trusted or not stat.S_ISDIR(status.st_mode) or is_open:
            raise BuildkitError(
                f"{path} is a link, or another user can write to it, so {folder} is not private.",
                fix="If it is yours, run `chmod go-w` on it. Otherwise choose another folder.",
            )
    return folder
