"""Refuses a patch whose text a build would show to users who cannot read the file itself.

The text goes into the lock file and the record, and the patched code into the tree and the wheel.
"""

import shlex
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import umask_command
from buildkit.source.patches import series_files
from buildkit.store.permissions import Audience


def refuse_private_patches(entries: Iterable[str], folders: Sequence[Path]) -> None:
    """`folders` are those that the build writes to."""
    # The group is given every build. Other users get what `permissions` or the umask allows.
    readers = [("your group", "g+r", stat.S_IRGRP | stat.S_IROTH, stat.S_IXGRP | stat.S_IXOTH)]
    is_public = any((audience := Audience.at(f)) and audience.read == "world" for f in folders)
    if is_public or not int(umask_command().split()[1], 8) & stat.S_IROTH:
        readers.insert(0, ("all users", "a+r", stat.S_IROTH, stat.S_IXOTH))
    own = (file for entry in entries if Path(entry).is_absolute() for file in series_files(entry))
    for file in own:
        for who, change, may_read, may_enter in readers:
            opened = [folder for folder in folders if _can_be_entered(folder, may_enter)]
            if opened and not file.stat().st_mode & may_read:
                raise InputError(
                    f"{file} is not readable by {who}, but the build would copy its text into "
                    f"{opened[0]}, which they can read.",
                    fix=f"If they may read it, run `chmod {change} {shlex.quote(str(file))}`. "
                    "Otherwise build in folders that they cannot enter.",
                )


def _can_be_entered(folder: Path, bits: int) -> bool:
    folder = folder.resolve()
    return all(path.stat().st_mode & bits for path in (folder, *folder.parents) if path.exists())
