"""Repairs a virtual environment that was copied or moved."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import write_atomically

#: Such a path is spelt the same in a #! line, in every shell's quotes and in a file URL.
_PLAIN_PATH = re.compile(r"[\w./-]+", re.ASCII)
#: Kernels before Linux 5.1 cut a #! line after 127 bytes.
_LONGEST_PATH = 127 - len("#!/bin/python3.10")
_FILES_WITH_THE_PATH = ("bin/*", "pip.conf", "pyvenv.cfg", "lib/*/site-packages/*.pth")


def relocate(old: Path, new: Path) -> None:
    """Points the scripts in `new` at it. They would run, and install into, the one at `old`."""
    is_plain = all(_PLAIN_PATH.fullmatch(str(path)) for path in (old, new))
    if not is_plain or len(str(new)) > max(_LONGEST_PATH, len(str(old))):
        raise InputError(
            f"{new} was copied or moved from {old}, and its scripts still point there. They cannot "
            "be corrected, because one of the paths is too long or has special characters.",
            fix="Install the same packages in a new environment: buildkit env --export my-env.json "
            f'--venv {shlex.quote(str(new))} && eval "$(buildkit env --restore my-env.json '
            '--venv ~/new-env)"',
        )
    mention = re.compile(rf"(?:(?<=file://)|(?<![\w./-])){re.escape(str(old))}(?![\w.-])")
    for path in [path for pattern in _FILES_WITH_THE_PATH for path in new.glob(pattern)]:
        if path.is_symlink() or not path.is_file() or b"\0" in (content := path.read_bytes()):
            continue
        text, count = mention.subn(str(new), os.fsdecode(content))
        if count:
            # A new file, because `cp -al` leaves both environments sharing the old one.
            write_atomically(path, text)
