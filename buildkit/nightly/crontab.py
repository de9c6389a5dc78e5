"""The user's crontab or scrontab, of which the tool changes only its own lines."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import CommandError, InputError, PreflightError
from buildkit.process import Runner

_OWN = re.compile(r" # buildkit nightly: ([\w.+-]+)\s*$", re.ASCII)
#: Slurm comments out the lines of a job that was cancelled.
_SCRON = re.compile(r"(#DISABLED: )?#SCRON ")
_FIRST_OPTION = "#SCRON --job-name=buildkit-nightly"
_RANGE = r"(\*|\w{1,3}(-\w{1,3})?)(/\d+)?"
_FIELD = re.compile(rf"{_RANGE}(,{_RANGE})*", re.ASCII)
#: Debian's cron cuts a longer command short.
_LONGEST_LINE = 990


def cron_time(at: str) -> str:
    """cron's five fields, from those or from HH:MM."""
    if clock := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", at):
        return f"{int(clock[2])} {int(clock[1])} * * *"
    fields = at.split()
    if len(fields) == 5 and all(map(_FIELD.fullmatch, fields)):
        return " ".join(fields)
    raise InputError(
        f"--at must be a time, got {at!r}.",
        fix="Write 02:30, or cron's five fields: '30 2 * * 1-5'.",
    )


def cron_word(text: str) -> str:
    """Quotes one word for sh, in a form that every cron and scrontab passes on unchanged.

    cron ends a command at `%`, Debian's halves `\\\\`, and scrontab expands `$NAME` within quotes.
    """
    if re.search(r"[\n\r]", text):
        raise InputError(
            f"A crontab cannot hold the line break in {text!r}.",
            fix="Set XDG_CONFIG_HOME to a folder without one.",
        )
    if re.fullmatch(r"[\w./@+-]+", text, re.ASCII):
        return text
    spellings = {"%": r"'\%'", "'": "'\"'\"'", "\\": r"\''", "$": "$''"}
    return "'" + "".join(spellings.get(character, character) for character in text) + "'"


@dataclass(frozen=True)
class Crontab:
    #: crontab or scrontab.
    program: str
    lines: tuple[str, ...]
    runner: Runner

    @classmethod
    def read(cls, program: str, runner: Runner) -> Crontab:
        """Only "no crontab" counts as empty. A table that cannot be read must not be replaced."""
        done = runner.capture([program, "-l"], check=False)
        if not done.ok and "no crontab for" not in done.output:
            raise PreflightError(f"`{program} -l` {done.ending}: {' '.join(done.output.split())}")
        text = done.stdout.removesuffix("\n") if done.ok else ""
        return cls(program, tuple(text.split("\n")) if text else (), runner)

    @property
    def labels(self) -> list[str]:
        """The labels of the lines that buildkit wrote."""
        return [own[1] for line in self.lines if (own := _OWN.search(line))]

    def entry(
        self, time: str, words: Sequence[str], label: str, options: Sequence[str]
    ) -> list[str]:
        line = f"{time} {' '.join(map(cron_word, words))} # buildkit nightly: {label}"
        if len(os.fsencode(line)) > _LONGEST_LINE:
            raise InputError("The line is too long for cron.", fix="Install fewer sites at once.")
        directives = [_FIRST_OPTION, *(f"#SCRON {option}" for option in options)]
        return [*directives, line] if self.program == "scrontab" else [line]

    def replace(self, labels: Collection[str], entry: Sequence[str]) -> None:
        """Puts `entry` where the first of those lines is, below the same MAILTO, or at the end."""
        kept: list[str] = []
        place = None
        for line in self.lines:
            if (own := _OWN.search(line)) and own[1] in labels:
                while kept and _SCRON.match(kept[-1]):
                    if kept.pop().endswith(_FIRST_OPTION):
                        break
                place = len(kept) if place is None else place
            else:
                kept.append(line)
        place = len(kept) if place is None else place
        kept[place:place] = entry
        if tuple(kept) != self.lines:  # Installing a scrontab submits all its jobs anew.
            self._install(kept)

    def _install(self, lines: Sequence[str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "table").write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
            done = self.runner.with_cwd(Path(folder)).capture([self.program, "table"], check=False)
        if not done.ok:
            raise InputError(
                f"{self.program} refused the new entry, so nothing was changed: "
                + " ".join(done.output.split()),
                fix="Check --at" + " and nightly.scrontab" * (self.program == "scrontab") + ".",
            )


def lacks_cron_daemon() -> bool:
    """False also where other users' processes are hidden."""
    names = {}
    for process in Path("/proc").iterdir():
        with contextlib.suppress(OSError):
            names[process.name] = (process / "comm").read_bytes().strip()
    return "1" in names and not {b"cron", b"crond"} & set(names.values())


def open_tables(wanted: str, runner: Runner) -> list[Crontab]:
    """The tables that this user may use, crontab first. `wanted` names one, or is `auto`."""
    tables, refusals = [], []
    for program in ("crontab", "scrontab") if wanted == "auto" else (wanted,):
        try:
            tables.append(Crontab.read(program, runner))
        except (CommandError, PreflightError) as error:
            refusals.append(error.message)
    if not tables:
        raise PreflightError(
            "\n".join(refusals), fix="Ask the site's staff on which host you may use cron."
        )
    return tables
