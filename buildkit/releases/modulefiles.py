"""A build's modulefile, in Tcl for Environment Modules and in Lua for Lmod.

Lmod reads Tcl too, but turns it into Lua without quoting the paths. It prefers a Lua file of the
same name, which Environment Modules ignores.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.toolchain.build_variables import SEARCH_PATHS

_HEADING = "Written by buildkit, which replaces this file whenever the build passes its proof."
_USAGE = """\
Puts this build's python, its MPI and the buildkit command on PATH.

To add packages, create your own virtual environment. Run the eval line again to activate it later:
    eval "$(buildkit env --venv ~/my-env)"
    pip install PACKAGE

To launch, call torch.distributed.init_process_group('mpi') in your program, and run:
    buildkit launch -- python train.py{submit}

To report a problem, run this and attach the archive that it writes:
    buildkit bundle --log JOB.out"""
_SUBMIT = """
Inside a job, that uses the job's nodes. To submit a new job instead:
    buildkit launch --submit --nodes 2 --time 1:00:00 -- python train.py"""
#: `--not-req` (since 4.7) keeps a load or unload from becoming a lasting requirement or conflict.
_TCL_NOT_REQUIRED = (
    'set passing [expr {[info exists ModuleTool] && $ModuleTool eq "Modules" ? "--not-req" : ""}]'
)


def tcl_word(text: str) -> str:
    escaped = re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", text)
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda c: f"\\{ord(c[0]):03o}", escaped) + '"'


def lua_string(text: str) -> str:
    escaped = re.sub(r'[\\"]', r"\\\g<0>", text)
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda c: f"\\{ord(c[0]):03}", escaped) + '"'


def help_text(sites_own: str, *, has_scheduler: bool) -> str:
    return f"{_USAGE.format(submit=_SUBMIT * has_scheduler)}\n\n{sites_own}".strip()


@dataclass(frozen=True)
class Modulefile:
    description: str
    help: str
    #: The names that this site's modules go by. Only one of them can be loaded at a time.
    names: Sequence[str]
    #: The manifest's `modules`.
    commands: Sequence[str]
    variables: Mapping[str, str]
    #: The folder that goes last on PATH.
    last_on_path: str

    def tcl(self) -> str:
        calls = {
            "load": "module load {}",
            "borrow": "if {{[module-info mode load]}} {{ module load {{*}}$passing {} }}",
            "unload": "if {{[module-info mode load]}} {{ module unload {{*}}$passing {} }}",
            "use": "module use {}",
            "unuse": "if {{[module-info mode load]}} {{ module unuse {} }}",
        }
        lines = ["#%Module1.0", f"# {_HEADING}", f"module-whatis {tcl_word(self.description)}"]
        lines.append(f"proc ModulesHelp {{}} {{ puts stderr {tcl_word(self._help)} }}")
        lines.append(f"conflict {' '.join(self.names)}")
        steps = [calls[verb].format(tcl_word(word)) for verb, word in self._steps()]
        lines += [_TCL_NOT_REQUIRED] if any("$passing" in step for step in steps) else []
        lines += steps
        for name, value in self._settings().items():
            command = "prepend-path" if name in SEARCH_PATHS else "setenv"
            lines.append(f"{command} {name} {tcl_word(value)}")
        lines.append(f"append-path PATH {tcl_word(self.last_on_path)}")
        for notice in self._notices():
            lines.append(f"if {{[module-info mode load]}} {{ puts stderr {tcl_word(notice)} }}")
        return "\n".join([*lines, "unsetenv PYTHONHOME", ""])

    def lua(self) -> str:
        calls = {
            "load": "depends_on({})",
            "borrow": 'if mode() == "load" then load({}) end',
            "unload": "unload({})",
            "use": 'prepend_path("MODULEPATH", {})',
            "unuse": 'remove_path("MODULEPATH", {})',
        }
        lines = [f"-- {_HEADING}", f"whatis({lua_string(self.description)})"]
        lines.append(f"help({lua_string(self._help)})")
        for name in map(lua_string, self.names if len(self.names) > 1 else ()):
            lines.append(f"if myModuleName() ~= {name} then conflict({name}) end")
        lines += [calls[verb].format(lua_string(word)) for verb, word in self._steps()]
        for name, value in self._settings().items():
            function = "prepend_path" if name in SEARCH_PATHS else "setenv"
            lines.append(f"{function}({lua_string(name)}, {lua_string(value)})")
        lines.append(f'append_path("PATH", {lua_string(self.last_on_path)})')
        for notice in self._notices():
            lines.append(f'if mode() == "load" then LmodMessage({lua_string(notice)}) end')
        return "\n".join([*lines, 'unsetenv("PYTHONHOME")', ""])

    @property
    def _help(self) -> str:
        return f"{self.description}.\n{self.help}"

    def _settings(self) -> dict[str, str]:
        """The variables that a modulefile can safely set.

        Both module systems would run the text after a line break as a shell command, and an empty
        search path would mean the current folder.
        """
        return {
            name: value
            for name, value in self.variables.items()
            if "\n" not in value and (value or name not in SEARCH_PATHS)
        }

    def _notices(self) -> list[str]:
        broken = (name for name, value in self.variables.items() if "\n" in value)
        reason = "its value has a line break, which a modulefile cannot hold"
        return [f"{name} is not set: {reason}. Use `buildkit env` instead." for name in broken]

    def _steps(self) -> list[tuple[str, str]]:
        """Pairs of a verb and its argument. `borrow` loads a module that a later step unloads."""
        steps: list[tuple[str, str]] = []
        for verb, word in _single_steps(self.commands):
            if verb in ("purge", "reset"):  # A module must not unload all of its user's others.
                steps = [step for step in steps if step[0] in ("use", "unuse")]
                continue
            if verb == "unload":
                steps = [
                    ("borrow", w) if v == "load" and f"{w}/".startswith(f"{word}/") else (v, w)
                    for v, w in steps
                ]
            steps.append((verb, word))
        return steps


def _single_steps(commands: Sequence[str]) -> Iterator[tuple[str, str]]:
    for command in commands:
        verb, *words = shlex.split(command)
        if verb in ("swap", "switch"):  # Unlike a swap, this also works where it has been done.
            old = words[0] if len(words) > 1 else words[0].rpartition("/")[0] or words[0]
            yield from (("unload", old), ("load", words[-1]))
        else:
            ordered = reversed(words) if verb == "use" else words or [""]
            yield from ((verb, word) for word in ordered)


def tcl_modulerc(name: str, current: Path, aliases: Mapping[str, str]) -> str:
    """For both systems: the default, and a build for each version such as 2.8.0.

    It reads the link `current`, so one rename moves that, the default and the version's alias.
    """
    pairs = " ".join(tcl_word(word) for pair in aliases.items() for word in pair)
    return f"""\
#%Module1.0
# {_HEADING}
set builds [dict create {pairs}]
if {{![catch {{file readlink {tcl_word(str(current))}}} build]}} {{
    set build [file tail $build]
    module-version {name}/$build default
    if {{[regexp {{^([^-]+)-}} $build -> release]}} {{ dict set builds $release $build }}
}}
dict for {{release build}} $builds {{ module-version {name}/$build $release }}
"""


def lua_modulerc(name: str, current: Path, aliases: Mapping[str, str]) -> str:
    """`tcl_modulerc` as a .modulerc.lua. Lua cannot read a link, so it reads the record."""
    former = "".join(  # Lmod allows no loop over a table here.
        f"if release ~= {lua_string(release)} then "
        f"module_version({lua_string(f'{name}/{build}')}, {lua_string(release)}) end\n"
        for release, build in aliases.items()
    )
    return f"""\
-- {_HEADING}
local record, release = io.open({lua_string(str(current / "record.json"))}), nil
if record then
    local build = record:read("*a"):match('"id": "(.-)"')
    record:close()
    module_version("{name}/" .. build, "default")
    release = build:match("^([^-]+)%-")
    if release then module_version("{name}/" .. build, release) end
end
{former}"""
