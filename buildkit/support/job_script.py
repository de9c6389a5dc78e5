"""Finding the launch command in a bundle's job script, without running the script."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from buildkit.errors import InputError
from buildkit.init.expansion import UNKNOWN, guessed
from buildkit.init.recipe import (
    ScriptCommand,
    modules_of,
    protocol_options,
    rank_variables,
    read_recipe,
)
from buildkit.support.bundle import Bundle

_LAUNCHER = re.compile(r"(mpirun|mpiexec|srun|ibrun)([._]\w+)?")
_PROGRAM = re.compile(r"python[\d.]*|torchrun|.*\.py")
#: A command that has one of these words is not the launch, even if it uses a launcher.
_OTHER_COMMANDS = {"collector.py", "bundle", "setup.py", "pip"}


@dataclass(frozen=True)
class ScriptLaunch:
    #: As it is written in the script. None if the script used `buildkit launch`.
    launcher: str | None
    #: Only `--mpi=`. The other options place ranks on the user's nodes, and are dropped.
    args: list[str]
    #: The command, starting at the Python. Its files are in the bundle's `programs` folder.
    program: list[str]
    #: In the form of a manifest's `modules`.
    modules: list[str]
    env: dict[str, str]


def launch_of(bundle: Bundle) -> ScriptLaunch | None:
    """The last launch of a Python program in the bundle's scripts."""
    launches: list[ScriptLaunch] = []
    for script in bundle.files("scripts"):
        with contextlib.suppress(InputError):
            launches += list(_launches(bundle, script))
    return launches[-1] if launches else None


def _launches(bundle: Bundle, script: Path) -> Iterator[ScriptLaunch]:
    known = {**bundle.contents.variables, **bundle.contents.paths}
    for command in read_recipe(script).commands:
        words = [_expanded(word, known) for word in command.argv]
        names = [PurePath(word).name for word in words]
        launcher = next((i for i, name in enumerate(names) if _LAUNCHER.fullmatch(name)), None)
        uses_buildkit = "launch" in words and "--" in words
        if (
            _OTHER_COMMANDS & set(names)
            or names[0] == "echo"
            or (launcher is None and not uses_buildkit)
        ):
            continue
        after = words.index("--") if uses_buildkit else launcher or 0
        start = next((i for i in range(after, len(words)) if _PROGRAM.fullmatch(names[i])), None)
        if start:
            modules = (_expanded(module.value, known) for module in modules_of(command.state))
            yield ScriptLaunch(
                launcher=None if uses_buildkit else words[after],
                args=protocol_options(words[after:start]),
                program=words[start:],
                modules=[module for module in modules if UNKNOWN not in module],
                env=_rank_variables(command, known),
            )


def _rank_variables(command: ScriptCommand, known: Mapping[str, str]) -> dict[str, str]:
    loader = {name: s for name, s in command.state.items() if name.startswith("LD_")}
    values = {n: _expanded(s.value, known) for n, s in (loader | rank_variables(command)).items()}
    return {name: value for name, value in values.items() if UNKNOWN not in value}


def _expanded(value: str, known: Mapping[str, str]) -> str:
    variable = r"\$\{(\w+)(?::-([^{}]*))?\}"
    return re.sub(
        variable, lambda v: known.get(v[1], v[0] if v[2] is None else v[2]), guessed(value)
    )
