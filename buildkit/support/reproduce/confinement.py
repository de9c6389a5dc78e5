"""Runs the user's program so that it can write only in the reproduction's workspace."""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit import shipped
from buildkit.payload.confine import REFUSAL
from buildkit.process import Completed, Runner


@dataclass(frozen=True)
class Unmatched:
    """Something in the user's setup that is not available here, and what staff can do."""

    what: str
    #: The advice, as a sentence.
    substitute: str


@dataclass(frozen=True)
class RankRunner:
    #: The launcher with its options.
    launcher: Sequence[str]
    #: The command that starts a rank's Python. Its last word is the interpreter.
    python: Sequence[str]
    folder: Path
    runner: Runner
    timeout: int

    def run(self, program: Sequence[str], *, confined: bool, logged: bool = True) -> Completed:
        script = [self.python[-1], "-I", "-S", str(shipped.PAYLOAD / "confine.py")]
        wrapper = [*script, str(self.folder), secrets.token_hex(8)] if confined else []
        runner = self.runner if logged else self.runner.unlogged()
        command = [*self.launcher, *wrapper, *self.python, *program]
        return runner.run(command, timeout=self.timeout, check=False)

    def confinement_problem(self, failed: Completed, allreduce: Sequence[str]) -> Unmatched | None:
        """Tells whether the program failed only because it was confined, which proves nothing."""
        alone = "Only the allreduce test was run."
        if refusal := re.search(f"{REFUSAL}: (.*)", failed.output):
            return Unmatched(
                f"The user's program was not run, because it cannot be confined to the workspace: "
                f"{refusal[1]}. {alone}",
                "Run this on hosts that allow user namespaces.",
            )
        if write := re.search(".*Read-only file system.*", failed.output):
            return Unmatched(
                "The user's program was stopped when it wrote outside the workspace "
                f"({write[0].strip()[-200:]}). {alone}",
                f"Add --map THEIR_OUTPUT_FOLDER={self.folder}",
            )
        works_confined = self.run(allreduce, confined=True, logged=False).ok
        if not works_confined and self.run(allreduce, confined=False, logged=False).ok:
            return Unmatched(
                "The user's program could not run, because this MPI fails when its ranks are "
                f"confined to the workspace. {alone}",
                "Read the program, then run it yourself in `buildkit shell`.",
            )
        return None
