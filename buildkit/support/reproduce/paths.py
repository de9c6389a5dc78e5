"""Mapping the user's paths (theirs) to those of the staff member who reproduces (ours)."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import InputError

#: A path starts a value or follows a separator or a compiler's flag.
_PATH = re.compile(r"(^|[:;,=\s]|(?<![^\s,])-[ILB]|(?<=file://))(/[^:;,]*?)(?=[:;,]|\s+-|$)")


@dataclass(frozen=True)
class PathMap:
    #: Maps each of their folders to ours.
    folders: Mapping[str, str]
    #: The keys of `folders` that are mapped even if our folder lacks the file.
    forced: frozenset[str] = frozenset()

    def with_folder(self, theirs: str, ours: Path) -> PathMap:
        if not _is_user_folder(theirs):
            return self
        return PathMap({**self.folders, theirs: str(ours)}, self.forced | {theirs})

    def for_program(self, word: str, outputs: Path) -> str:
        """A path that can be read may be an input, and stays. Any other moves below `outputs`."""

        def choose(path: str) -> str:
            if self._folder_of(path) in self.forced:
                return self._ours(path)
            if is_readable(path) or path.startswith("//"):  # The latter is the rest of a URL.
                return path
            return f"{outputs}{os.path.normpath(path)}"

        return _PATH.sub(lambda found: found[1] + choose(found[2]), word)

    def inputs(self, text: str) -> str:
        """Maps each path in `text`. The user's path stays if it is readable and ours is not."""

        def choose(path: str) -> str:
            ours = self._ours(path)
            may_keep = self._folder_of(path) not in self.forced and not is_readable(ours)
            return path if may_keep and is_readable(path) else ours

        return _PATH.sub(lambda found: found[1] + choose(found[2]), text)

    def _folder_of(self, path: str) -> str | None:
        parents = (folder for folder in self.folders if f"{path}/".startswith(f"{folder}/"))
        return max(parents, key=len, default=None)

    def _ours(self, path: str) -> str:
        folder = self._folder_of(path)
        return self.folders[folder] + path.removeprefix(folder) if folder else path


def paths_in(word: str) -> list[Path]:
    return [Path(os.path.normpath(found[2])) for found in _PATH.finditer(word)]


def is_readable(path: str | Path) -> bool:
    return "\0" not in str(path) and os.access(path, os.R_OK)


def _is_user_folder(path: str) -> bool:
    """False for a system folder, such as /usr."""
    return path.startswith("/") and path not in ("/", "/usr", "/usr/local", "/tmp", "/var/tmp")


def map_paths(
    theirs: Mapping[str, str], environ: Mapping[str, str], flags: Sequence[str]
) -> PathMap:
    """`theirs` has the user's HOME, SCRATCH and the like. Each flag is THEIRS=OURS."""
    home = environ.get("HOME")
    folders = {
        folder.rstrip("/"): (environ.get(name) or home or str(Path.home())).rstrip("/")
        for name, folder in theirs.items()
        if name.isupper() and _is_user_folder(folder.rstrip("/"))
    }
    given = {}
    for flag in flags:
        old, _, new = flag.partition("=")
        if not new or not old.startswith("/") or not old.rstrip("/"):
            raise InputError(
                f"--map must be two folders, got '{flag}'.",
                fix="Write --map /THEIR/FOLDER=YOUR/FOLDER. The first must be an absolute path.",
            )
        given[old.rstrip("/")] = str(Path(new).expanduser().absolute())
    return PathMap(folders | given, frozenset(given))
