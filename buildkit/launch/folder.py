"""A launch's shared folder: the files that its hosts read, and the record of the first failure."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from buildkit import shipped
from buildkit.errors import InputError, PreflightError
from buildkit.payload.node.mailbox import ENDED_FOLDER, SIGNALS_FILE

#: Linux's limit on one argument or variable.
_MAX_WORD_BYTES = 128 * 1024
#: Words that some launcher treats as its own options, even after the program's name.
_LAUNCHERS_OWN = re.compile(
    r":|--|-[A-Za-z]{2}.*"
    r"|--(\w*mca|\w+-by|bind-to|am|tune|app|output|display|runtime-options|help|version)(=.*)?"
)
_ENTRY = """\
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
from node.{module} import main

sys.exit(main(Path(__file__).parent))
"""


@dataclass(frozen=True)
class RankFailure:
    status: int
    #: None if the process could not tell its rank.
    rank: int | None
    host: str


class LaunchFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.hostfile = path / "hosts"
        self.rankfile = path / "ranks"
        #: The folder to put on the ranks' PYTHONPATH.
        self.exit_hook = path / "exit_hook"

    def command(self, python: str, module: str) -> list[str]:
        return [python, "-ISB", str(self.path / f"{module}.py")]

    def write(self, name: str, text: str) -> Path:
        (self.path / name).write_text(text, encoding="utf-8", errors="surrogateescape")
        return self.path / name

    def has_started(self) -> bool:
        return (self.path / "started").exists()

    def send(self, number: int) -> None:
        """Tells each rank's watcher to send this signal to its program."""
        with (self.path / SIGNALS_FILE).open("ab") as file:
            file.write(bytes([number]))

    def ended_ranks(self) -> int:
        return len(list((self.path / ENDED_FOLDER).iterdir()))

    def first_failure(self) -> RankFailure | None:
        try:
            status, rank, host = str((self.path / "failure").readlink()).split()
        except OSError:
            return None
        return RankFailure(int(status), int(rank) if rank.isdigit() else None, host)


@contextlib.contextmanager
def launch_folder(parents: Sequence[Path]) -> Iterator[LaunchFolder]:
    """Creates the folder in the first writable parent. It is private, as it may hold secrets."""
    for parent in parents:
        path = parent / secrets.token_hex(4)
        with contextlib.suppress(OSError):
            path.mkdir(0o700, parents=True)
            break
    else:
        raise PreflightError(
            f"Cannot write the launch's files to {' or '.join(map(str, parents))}.",
            fix="Set XDG_CACHE_HOME to a folder of your own that all hosts share.",
        )
    try:
        folder = LaunchFolder(path)
        (path / SIGNALS_FILE).touch()
        (path / ENDED_FOLDER).mkdir()
        for name in ("node", "exit_hook"):
            (path / name).mkdir()
            for source in (shipped.PAYLOAD / name).glob("*.py"):
                shutil.copyfile(source, path / name / source.name)
        for module in ("rank", "probe"):
            folder.write(f"{module}.py", _ENTRY.format(module=module))
        yield folder
    finally:
        shutil.rmtree(path, ignore_errors=True)


def encode(word: str) -> str:
    """A word that no launcher splits, expands or takes for an option. The rank decodes it."""
    encoded = quote(os.fsencode(word), safe="/=:,+@").replace("~", "%7E")
    if _LAUNCHERS_OWN.fullmatch(encoded):
        return f"%{ord(encoded[0]):02X}{encoded[1:]}"
    return encoded or "%"


def check_fits(argv: Sequence[str]) -> None:
    """Open MPI also copies the program's arguments into one variable."""
    size = sum(len(os.fsencode(word)) + 1 for word in argv)
    if size >= _MAX_WORD_BYTES:
        raise InputError(
            f"The command is {size:,} bytes long, and the limit is {_MAX_WORD_BYTES:,}.",
            fix="Put the long arguments in a file for the program to read.",
        )
