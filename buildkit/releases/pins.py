"""Pins, which keep a build from `clean`: those from `pin`, and those of users' venvs."""

from __future__ import annotations

import contextlib
import getpass
import os
import pwd
from pathlib import Path
from urllib.parse import quote

from buildkit.errors import InputError
from buildkit.files import printable
from buildkit.formats import Stored
from buildkit.releases.site_copy import owner_command
from buildkit.releases.user_venvs import venv_pins
from buildkit.store.builds import Build
from buildkit.store.permissions import share


class Pin(Stored):
    FORMAT = "buildkit-pin"

    user: str
    why: str

    def __str__(self) -> str:
        return printable(f"{self.user} ({self.why})" if self.why else self.user)


def _path(build: Build, user: str) -> Path:
    return build.pins / f"by-{quote(user, safe='')}.json"


def add_pin(build: Build, user: str, why: str, *, replace: bool = True) -> None:
    if not replace and _path(build, user).exists():
        return
    try:
        Pin(user=user, why=why).save(_path(build, user))
    except PermissionError as error:
        raise InputError(
            f"You cannot pin build {build.id}, because you cannot write to {build.pins}.",
            fix=f"Ask the build's owner to run: {owner_command(build, 'pin', '--build', build.id)}",
        ) from error
    share(_path(build, user))


def remove_pin(build: Build, user: str) -> None:
    """Removes the user's own pin, and those of the user's environments that are gone."""
    missing = [pin for pin, _, there in venv_pins(build) if not there and _belongs_to(pin, user)]
    if not (pins := [pin for pin in (_path(build, user), *missing) if pin.exists()]):
        raise InputError(
            f"{user} has no pin on build {build.id}.",
            fix="`buildkit status` lists the pins. To remove another user's pin, add --user NAME. "
            "To remove the pin of a virtual environment, delete that environment first.",
        )
    try:
        for pin in pins:
            pin.unlink()
    except PermissionError as error:
        raise InputError(
            f"You do not have permission to remove the pin of {user}.",
            fix=f"Ask {user} or the build's owner to remove it.",
        ) from error


def _belongs_to(pin: Path, user: str) -> bool:
    """A user whose account is gone is known by number."""
    uid = pin.stat().st_uid
    with contextlib.suppress(KeyError):
        if pwd.getpwuid(uid).pw_name == user:
            return True
    return user == str(uid) or (user == getpass.getuser() and uid == os.geteuid())


def pins_of(build: Build) -> list[str]:
    """The users who pinned the build, and the environments that may depend on it.

    One that is no longer at its path still counts, since a move looks just like a deletion.
    """
    note = f"(moved or deleted; if it was deleted, run `buildkit unpin --build {build.id}`)"
    venvs = (venv if is_there else f"{venv} {note}" for _, venv, is_there in venv_pins(build))
    return [*map(_describe, sorted(build.pins.glob("by-*.json"))), *venvs]


def _describe(path: Path) -> str:
    try:
        return str(Pin.load(path) if path.is_file() else path)
    except (InputError, OSError):
        return str(path)  # A pin that cannot be read still holds.
