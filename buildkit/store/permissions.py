"""Lets a site's users read what the tool made, whatever the umask.

Without `permissions` in the manifest, the owner's group gains access and nobody loses any. Call
these only on what was just made, because a later call would undo the owner's own `chmod`.
"""

from __future__ import annotations

import contextlib
import grp
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from buildkit.errors import PreflightError
from buildkit.formats import Stored
from buildkit.site.publishing import Permissions, Readers

AUDIENCE_FILE = "permissions.json"


class Audience(Stored):
    """The manifest's `permissions`. It is kept in the site's folder, for all who write there."""

    FORMAT = "buildkit-permissions"

    read: Readers
    gid: int | None = None

    @classmethod
    def of(cls, permissions: Permissions | None) -> Audience | None:
        if not permissions:
            return None
        return cls(
            read=permissions.read, gid=_gid(permissions.group) if permissions.group else None
        )

    @classmethod
    def at(cls, path: str | Path) -> Audience | None:
        """That of the site which `path` lies in."""
        for folder in (Path(path), *Path(path).parents):
            file = folder / AUDIENCE_FILE
            # Anyone could put such a file into /tmp.
            if os.access(file, os.R_OK) and file.is_file() and not folder.stat().st_mode & 0o002:
                return cls.load_if_intact(file)
        return None


def _gid(group: str) -> int:
    try:
        gid = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise PreflightError(
            f"permissions.group: there is no group named `{group}`.", fix="`id` lists your groups."
        ) from None
    if os.geteuid() and gid not in (os.getegid(), *os.getgroups()):
        raise PreflightError(
            f"permissions.group: you are not in the group {group}, so you cannot give it files.",
            fix="Name one of your groups (`id` lists them), or write `read: world`.",
        )
    return gid


def share(*paths: str | Path) -> None:
    """Lets the site's users read them, and run or enter what the owner can."""
    for path in paths:
        set_mode(path, Audience.at(path))


def set_mode(path: str | Path, audience: Audience | None, *, also: int = 0) -> None:
    """Links are not followed."""
    # What is gone needs nothing, and what a colleague made was opened by that colleague's run.
    with contextlib.suppress(FileNotFoundError, PermissionError):
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return
        mode, reading = status.st_mode, 0o5 if status.st_mode & stat.S_IXUSR else 0o4
        if audience and audience.gid not in (None, status.st_gid):
            with contextlib.suppress(PermissionError):  # A user outside the group writes a pin.
                os.chown(path, -1, audience.gid or 0)
            mode &= ~stat.S_IWGRP  # The umask gave that to another group.
        if not audience:
            mode |= reading << 3 | also
        elif audience.read == "user":
            mode &= ~0o077
        else:
            mode = mode & ~0o007 | reading << 3 | reading * (audience.read == "world") | also
        if mode != status.st_mode:
            Path(path).chmod(stat.S_IMODE(mode))


def share_tree(root: Path, audience: Audience | None = None) -> None:
    audience = audience or Audience.at(root)
    for folder, _, names in os.walk(root):
        for path in (folder, *(f"{folder}/{name}" for name in names)):
            set_mode(path, audience)


def make_shared_folder(path: Path, audience: Audience | None = None) -> None:
    """Makes the folder and its missing parents. Those that exist stay as they are."""
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for folder in missing:
        set_mode(folder, audience or Audience.at(folder))


def closed_folders(paths: Iterable[str | Path]) -> list[Path]:
    """The folders on the way to `paths` that only their owner can enter."""
    on_the_way = {folder for path in paths for folder in Path(path).resolve().parents}
    return sorted(
        folder
        for folder in on_the_way
        if os.access(folder, os.F_OK) and not folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH)
    )
