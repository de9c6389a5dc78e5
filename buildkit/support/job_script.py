"""Finding the launch command in a bundle's job script, without running the script."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from buildkit.errors import InputError
from buildkit.files import read_user_text
from buildkit.init.recipe import Recipe, protocol_options, read_recipe
from buildkit.init.shell import UNKNOWN, UnclosedError, expand, read_commands
from buildkit.support.archive import MAX_BYTES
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
        with contextlib.suppress(InputError, UnclosedError, RecursionError):
            launches += list(_launches(bundle, script))
    return launches[-1] if launches else None


def _launches(bundle: Bundle, script: Path) -> Iterator[ScriptLaunch]:
    recipe = read_recipe(script)
    known = {**bundle.contents.variables, **bundle.contents.paths}
    for name, setting in recipe.variables.items():
        known[name] = _expanded(setting.value, known)
    for command in read_commands(read_user_text(script, limit=MAX_BYTES)):
        words = [expand(word.raw, known) for word in command.words]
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
            yield ScriptLaunch(
                launcher=None if uses_buildkit else words[after],
                args=protocol_options(words[after:start]),
                program=words[start:],
                modules=[_expanded(module.value, known) for module in recipe.modules],
                env=_rank_variables(recipe, known),
            )


def _rank_variables(recipe: Recipe, known: Mapping[str, str]) -> dict[str, str]:
    loader = {name: s for name, s in recipe.variables.items() if name.startswith("LD_")}
    values = {n: _expanded(s.value, known) for n, s in (loader | recipe.rank_variables).items()}
    return {name: value for name, value in values.items() if UNKNOWN not in value}


def _expanded(value: str, known: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda name: known.get(name[1], name[0]), value)
