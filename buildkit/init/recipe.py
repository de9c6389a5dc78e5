"""What an install script has set when it builds PyTorch, and how it launches a program."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Literal

from buildkit.checks.variable_names import is_build_switch, is_run_time_variable
from buildkit.errors import InputError
from buildkit.init.draft import Remark
from buildkit.init.expansion import GUESS, UNKNOWN, by_default, guessed
from buildkit.init.shell import ASSIGNMENT, COMMANDS, Setting, Shell, State
from buildkit.init.syntax import Script, outermost
from buildkit.payload.redactor import Redactor
from buildkit.payload.secret_patterns import is_secret_name
from buildkit.site.values import MODULE_VERBS
from buildkit.site.variables import NAME
from buildkit.source.addresses import without_credentials

_RUN_TIME = re.compile(
    r"LD_PRELOAD|(OMP|KMP|HSA|GLOO|NCCL|RCCL|HCOLL|PSM\d)_(?!.*(DIR|ROOT|HOME|PATH|LIB|VERSION))\w+"
    r"|\w+_NUM_THREADS|PYTORCH_\w*ALLOC_CONF|CUDA_LAUNCH_BLOCKING"
)
#: Commands whose success says something about the machine.
_QUERY = re.compile(
    r"(which|command|type|hash|e?grep|ls|stat|\S+-smi|rocminfo|nvcc|dpkg|rpm|python\S* -c"
    r"|(module|ml) (is-\S+|avail)|git (rev-parse|diff|show-ref))( .*)?"
)
_IDLE = re.compile(
    r"(set|shift|echo|printf|date|pwd|ls|mkdir|which|command|hostname|true|:|tee|trap|exec|wait"
    r"|(module|ml) (-t )?(list|avail|spider|show)|git (status|log|branch|show))( .*)?|ml"
    r"|git (fetch|pull)( origin| -\S+)*|eval .*shell.*hook.*"
    r"|(source|\.) (/etc/profile\S*|\S*/(init/\w*sh|conda\.sh|mamba\.sh)\W?)"
)
_DONE_BY_BUILD = {
    r"git (-C \S+ )?submodule .*": "`build` fetches the submodules itself.",
    r"git clean .*|make clean|.*setup\.py clean.*|rm -\w+ (\./)?build/?": (
        "Left out: `build` works in a tree of its own, and reuses what is still right."
    ),
    r".*pip[\d.]* install( -\S+)* -r requirements(-build)?\.txt": "`build` installs these itself.",
}
_ACTIVATE = re.compile(
    r"(?:conda|\w*mamba|source) activate(?: |$)(.*)|(?:source|\.) (.*)/bin/activate(?: |$)(.*)"
)
_EDIT = re.compile(
    r"git (-C \S+ )?(apply|am|cherry-pick|merge|re\w+e|revert)\b|patch |sed (\S+ )*-i"
)
_TORCH = re.compile(
    r"(\$\{)?(\w+[-_])?(py)?torch([-_.]?(v?\d[\d.]|src|source|dir|root|home|repo|url|rocm|mpi|\}).*)?",
    re.IGNORECASE,
)
_OTHER_PACKAGE = re.compile(
    r"third_party/|(vision|audio|apex|horovod|deepspeed|mpi4py|triton|flash.att|xformers)[^/]*$",
    re.IGNORECASE,
)
_BUILD = re.compile(
    r"(?P<front>(\S+ )*?)(?P<program>\S+ )?(-[^m\s] )*(?:"
    r"(?P<folder>\S*/|)setup\.py(?= (.* )?(develop|install|build|bdist_wheel)\b)"
    r"|(-m |uv )?(?P<pip>(\S*/)?pip[\d.]*)( -\S+)* (install|wheel)|(-m|uv) build)(?P<rest>( .*)?)"
)
#: pip's argument, if it is a folder.
_PROJECT = re.compile(
    r"(?<! -[rcwtf])(?<!dir)(?<!prefix)(?<!target)(?<!links) (?!-|\S+(://|\*|\.(whl|txt|gz|zip)\b)|dist/)"
    r"(\.\.?(?![^[ ])|[^[ ]*/[^[ ]*|(?<=-e )\S+|\$\{\w*TORCH_(?:SRC|DIR|ROOT)\w*\})"
)
_USUAL_ARGUMENT = re.compile(
    r"develop|install|build|bdist_wheel|clean|-[venw]+|-U|\.\S*"
    r"|--(no-(build-)?isolation|no-deps|no-cache-dir|verbose|editable|wheel|upgrade|force\S*)"
)


@dataclass(frozen=True)
class ScriptCommand:
    argv: list[str]
    at: Setting
    state: State
    prefixed: Sequence[str] = ()


def protocol_options(words: Sequence[str]) -> list[str]:
    """srun's `--mpi=pmi2` among a command's words, also if it is written as two."""
    found = re.findall(r" --mpi(?:=(\S+)| (none|pmi\w+|cray_shasta)\b)", " ".join(["", *words]))
    return [f"--mpi={''.join(groups)}" for groups in found]


def modules_of(state: State) -> list[Setting]:
    return [setting for name, setting in state.items() if name.startswith("module ")]


def is_for_ranks(name: str) -> bool:
    return is_run_time_variable(name) or _RUN_TIME.fullmatch(name) is not None


def rank_variables(command: ScriptCommand) -> State:
    """The run-time settings that are exported to a launcher, and those in its options."""
    found = {n: s for n, s in command.state.items() if s.exported and is_for_ranks(n)}
    argv, pairs = command.argv, list(command.prefixed)
    for flag, value, after in zip(argv, [*argv[1:], ""], [*argv[2:], "", ""], strict=False):
        if flag in ("-genv", "-env", "--env"):
            pairs.append(value if "=" in value else f"{value}={after}")
        elif flag in ("-x", "--export") or flag.startswith("--export="):
            pairs += re.split(rf",(?={NAME}=)", flag.partition("=")[2] or value)
    for pair in pairs:
        if given := ASSIGNMENT.fullmatch(pair):
            found[given[1]] = Setting(given[3], command.at.line, pair)
        elif pair in command.state:
            found[pair] = command.state[pair]
    return found


def read_recipe(path: Path) -> Recipe:
    try:
        return Recipe(Script(path))
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.", fix="Check it with `bash -n`.") from None


class Recipe(Shell):
    """Adds to the state what commands do, under keys such as `git FOLDER` and `module N`."""

    OUTLIVES = ("?", "git ", "ref ", "patches ", "fetch ", "venv ", "hipify ")

    def __init__(self, script: Script) -> None:
        super().__init__(script)
        self.commands: list[ScriptCommand] = []
        self.builds: list[ScriptCommand] = []
        self.launch: ScriptCommand | None = None
        self.remarks: dict[tuple[int, str], Remark] = {}
        self._uncertain: set[tuple[int, str]] = set()
        self._directives()
        self.follow()

    def remark(
        self, kind: Literal["corrected", "not understood", "not used"], at: Setting, reason: str
    ) -> None:
        """Only the first remark on a piece of the script is kept."""
        if at.line:
            name = at.text.partition("=")[0]
            is_secret = name.isidentifier() and name != at.text and is_secret_name(name.upper())
            text = (
                f"{name}=REDACTED" if is_secret else Redactor().text(without_credentials(at.text))
            )
            self.remarks.setdefault((at.line, at.text), Remark(at.line, kind, text, reason))

    def at_the_build(self) -> State:
        """The state at PyTorch's build, or else at the script's end. Call it once."""
        best = max(self.builds, key=lambda build: _likeness(build.state), default=None)
        folder = _name(best.state["."].value) if best and _likeness(best.state)[0] else None
        states: list[State] = []
        for build in self.builds:
            if _name(build.state["."].value) != folder:
                reason = "This builds another package. To build it too, list it under `extras`."
                self.remark("not understood", build.at, reason)
                continue
            if states and states[0] != build.state:
                self.remark("corrected", build.at, "PyTorch is built once, as it is first built.")
            states.append((states[0] if states else {}) | build.state)
            self._remark_on_build(build)
        if self.builds and not states:  # Perhaps `make` or a script built it, in its folder.
            states = [c.state for c in self.commands if _likeness(c.state)[0] > 1][-1:]
        state = self.merged(states) or dict(self.state)
        clones = [key[4:] for key, s in state.items() if key[:4] == "git " and _is_torch(s.value)]
        name = folder if f"git {folder}" in state or not clones else clones[-1]
        for key in [key for key in state if key.startswith(("git ", "ref ", "patches "))]:
            kind, _, repository = key.partition(" ")
            if (setting := state.pop(key)) and repository == (name or _name(state["."].value)):
                state[f"source.{kind}"] = setting
        return state

    def list_the_rest(self, used: Sequence[Setting]) -> list[Remark]:
        """All remarks, after one for each command or value that played no part."""
        placed, read = {(setting.line, setting.text) for setting in used}, set(self.read)
        for setting in self.settings:
            if (key := (setting.line, setting.text)) in placed:
                continue
            if key in self._uncertain:
                reason = "Only running the script would tell whether this takes effect."
                self.remark("not understood", setting, reason)
            elif key not in read:
                reason = "It is not in effect where PyTorch is built."
                self.remark("not used", setting, reason)
        for node in outermost([self.script.root], COMMANDS):
            if node.start_byte not in self.ran:
                line = self.script.line(node.start_byte)
                here = Setting("", line, self.script.text(node.start_byte, node.end_byte))
                self.remark("not used", here, "The script does not get here.")
        return sorted(self.remarks.values(), key=lambda remark: remark.line)

    def disagree(self, name: str, states: Sequence[State]) -> list[Setting | None]:
        if name.startswith(
            ("git ", "ref ")
        ):  # A path that skips a clone has it from an earlier run.
            states = [state for state in states if f"git {name[4:]}" in state] or states
            states = states if any(name in state for state in states) else [{name: Setting("")}]
        found = super().disagree(name, states)
        self._uncertain |= {(s.line, s.text) for s in found if s and found[1:]}
        return found

    def _directives(self) -> None:
        is_header = True
        for number, line in enumerate(self.script.source.decode().split("\n"), 1):
            is_header = is_header and line.lstrip()[:1] in ("", "#")
            found = re.match(r"\s*#(SBATCH|PBS|BSUB|COBALT|FLUX:?|\$)\s+(-.*?)\s*(?:\s#.*)?$", line)
            for option in re.split(r"\s+(?=--?[a-zA-Z])", found[2]) if found else ():
                assert found
                here = Setting("", number, f"#{found[1]} {option}")
                if not is_header or (found[1] == "SBATCH" and line[0] != "#"):
                    reason = "A directive counts only before the first command, and not indented."
                    self.remark("not used", here, reason)
                elif found[1] not in _SCHEDULERS:
                    self.remark("not understood", here, "Only Slurm and PBS are supported.")
                else:
                    self._directive(*_SCHEDULERS[found[1]], option, here)

    def _directive(self, kind: str, flags: dict[str, str], option: str, here: Setting) -> None:
        self.state["scheduler.kind"] = Setting(kind)
        for key, pattern in flags.items():
            if given := re.fullmatch(rf"""(?:{pattern})[ =]*["']?([^\s"']+)["']?""", option):
                return self.put(f"scheduler.{key}", given[1], here)
        reason = "Left out. If the site needs it, add it to scheduler.options."
        return self.remark("not understood", here, reason)

    def command(self, argv: list[str], here: Setting, prefixed: list[str]) -> None:
        line, words = " ".join(argv).replace("\n", " "), [guessed(word) for word in argv]
        plain, program = guessed(line), PurePath(words[0]).name
        self.commands.append(ScriptCommand(argv, here, dict(self.state), prefixed))
        self.succeed(sure=not _QUERY.fullmatch(plain))
        done = next((why for text, why in _DONE_BY_BUILD.items() if re.fullmatch(text, plain)), "")
        if done:
            self.remark("corrected", here, done)
        elif _IDLE.fullmatch(plain) or _IDLE.fullmatch(here.text):
            del self.read[self.reads_before :]  # To print a variable is not to use it.
            self.remark("not used", here, "It changes nothing that the build sees.")
        elif program in ("cd", "pushd", "popd"):
            self._change_folder(argv)
        elif program in ("module", "ml") or plain.startswith("spack load"):
            self._module(argv, here)
        elif found := _ACTIVATE.fullmatch(plain):
            self._activate(GUESS * (GUESS in line), found[1] or found[3] or found[2] or "", here)
        elif words[-1] == "deactivate":
            self.put("the python", "python", here)
        elif found := re.fullmatch(r"(\S+) -m venv (?:-\S+ )*([^-]\S*).*", plain):
            self.state[f"venv {_name(found[2])}"] = replace(here, value=argv[0])
            self.remark("corrected", here, "Each build gets an environment of its own.")
        elif words[0] in ("source", ".", "eval", "export", "let") or plain.startswith("(("):
            self._skip(here, everything=not plain.startswith(("((", "let")))
        elif re.search(r"build_amd\.py( |$)", plain):
            self.put("hipify step", "1", here)
        elif _EDIT.match(plain):
            self.state[f"patches {_name(self._folder())}"] = replace(here, value=UNKNOWN)
            reason = "If this changes PyTorch's source, list it under `patches` as a patch file."
            self.remark("not understood", here, reason)
        elif self._git(argv, here) if program == "git" else self._build(argv, here):
            pass
        elif re.fullmatch(r"(mpirun|mpiexec|srun|ibrun)([._]\w+)?", program):
            self.launch = self.commands[-1]
            reason = (
                "The last launcher, its variables and --mpi are kept. Give the rest to `launch`."
            )
            self.remark("corrected", here, reason)
        elif re.search(r"\b(pip[\d.]*|conda|\w*mamba) install\b", plain):
            self.remark("not understood", here, "If the compile needs these, add build.requires.")
        else:
            self.remark("not understood", here, "A manifest has nothing like it.")

    def _skip(self, here: Setting, *, everything: bool) -> None:
        """For code that is not read, and that may set variables."""
        for name, setting in self.state.items():
            if name.isidentifier() and (everything or name in here.text):
                self.state[name] = replace(setting, value=GUESS + guessed(setting.value))
        if everything:
            self.state["sourced file"] = here
            self.state[f"module {len(self.commands)}"] = replace(here, value=UNKNOWN)
        self.remark(
            "not understood", here, "This is not read. It may set variables or load modules."
        )

    def _folder(self, path: str = ".") -> str:
        if not guessed(path).startswith(("/", "$", UNKNOWN)):
            path = f"{self.state['.'].value}/{path}"
        return GUESS * (GUESS in path) + os.path.normpath(guessed(path))

    def _change_folder(self, words: Sequence[str]) -> None:
        state, left = self.state, self.state["."]
        target = next((word for word in words[1:] if not re.match("-.", word)), "${HOME}")
        stack = state.get("pushed folders", Setting("")).value.splitlines()
        if "popd" in words[0]:
            state["."] = Setting(stack.pop()) if stack else left
        else:
            state["."] = state.get("-", left) if target == "-" else Setting(self._folder(target))
            stack += [left.value] * ("pushd" in words[0])
        state["-"], state["pushed folders"] = left, Setting("\n".join(stack))

    def _activate(self, doubt: str, folder: str, here: Setting) -> None:
        home = doubt + folder if folder.startswith(("/", "$")) and "/" in folder else UNKNOWN
        made = self.state.get(f"venv {_name(folder)}")
        self.put("the python", made.value if made else f"{home}/bin/python", here)
        self.state |= dict.fromkeys(("CONDA_PREFIX", "VIRTUAL_ENV"), Setting(home))

    def _module(self, argv: Sequence[str], here: Setting) -> None:
        option = "--" if argv[0] == "ml" else "-"
        words = [w for word in argv[1:] for w in guessed(word).split() if not w.startswith(option)]
        verb = MODULE_VERBS.get(words[0] if words else "")
        if verb and verb != "load":
            entries = [" ".join([verb, *(w if "$" in w else shlex.quote(w) for w in words[1:])])]
        elif argv[0] != "spack" and (verb or (argv[0] == "ml" and "restore" not in words)):
            entries = [re.sub("^-", "unload ", word) for word in words[bool(verb) :]]
        else:
            entries = [UNKNOWN]
        for number, entry in enumerate(entries):
            doubt = GUESS * (GUESS in "".join(argv))
            self.put(f"module {len(self.commands)}.{number}", doubt + entry, here)

    def _git(self, argv: Sequence[str], here: Setting) -> bool:
        folder, words = self._folder(), list(argv[1:])
        if words[2:] and words[0] == "-C":
            folder, words = self._folder(words[1]), words[2:]
        valued = "-b|-B|-c|-o|-j|--(branch|depth|jobs|origin|reference|config|filter|revision)"
        options, names, rest = {}, [], iter(words[1:])
        for word in rest:
            flag, _, value = word.partition("=")
            if word.startswith("-"):
                options[flag] = value or (next(rest, "") if re.fullmatch(valued, word) else "")
            else:
                names.append(word)
        match words[:1]:
            case ["clone"] if names:
                name = _name(self._folder(names[1]) if names[1:] else names[0]).removesuffix(".git")
                self.put(f"git {name}", without_credentials(names[0]), here)
                ref = next(
                    (options[f] for f in ("--revision", "--branch", "-b") if f in options), ""
                )
                self.put(f"ref {name}", ref, here)
            case ["checkout" | "switch" | "reset"] if "--" not in options:
                if not names or re.fullmatch(r"HEAD|\.|.*\.(py|txt|cpp|h|cmake)", names[0]):
                    return False
                is_local = f"fetch {_name(folder)}" in self.state or re.search(
                    "HEAD|[~^]", names[0]
                )
                ref = re.sub("^(origin|(refs/)?tags)/", "", names[0])
                self.put(f"ref {_name(folder)}", GUESS * bool(is_local) + ref, here)
            case ["pull" | "remote" | "fetch" as verb]:
                if verb != "fetch" or re.search("[:/]", "".join(names)):
                    self.state[f"fetch {_name(folder)}"] = Setting("")
                if verb == "pull":
                    ref = self.state.get(f"ref {_name(folder)}", Setting(UNKNOWN)).value
                    self.put(f"ref {_name(folder)}", GUESS + ref, here)
                return False
            case _:
                return False
        return True

    def _build(self, argv: Sequence[str], here: Setting) -> bool:
        found = _BUILD.fullmatch(" ".join(re.sub(r"\s", "_", guessed(word)) for word in argv))
        project = found and _PROJECT.search(found["rest"])
        if not found or (found["pip"] and not project):
            return False
        folder = project[3] if project and found["folder"] is None else found["folder"] or "."
        state = self.state | {".": Setting(self._folder(folder))}
        front = (found["front"] + (found["program"] or "")).split()
        if found["pip"] and " -m " not in found[0]:
            front.append(re.sub(r"pip(?=[\d.]*$)", "python", found["pip"]))
        python = front.pop() if front else "python"
        if python not in ("python", "python3"):
            state["the python"] = replace(here, value=GUESS * (GUESS in argv[0]) + python)
        for word in argv[: len(front)]:
            if given := ASSIGNMENT.fullmatch(word):
                state[given[1]] = Setting(given[3], here.line, word, exported=True)
        rest = [word for word in found["rest"].split() if word != folder]
        self.builds.append(ScriptCommand([w for w in front if "=" not in w] + rest, here, state))
        return True

    def _remark_on_build(self, build: ScriptCommand) -> None:
        if unusual := [word for word in build.argv if not _USUAL_ARGUMENT.fullmatch(word)]:
            words = Redactor().text(" ".join(unusual).replace(UNKNOWN, "..."))
            reason = f"`build` compiles a wheel and installs it in `releases`, without: {words}"
            self.remark("not understood", build.at, reason)
        elif {"develop", "-e", "--editable"} & set(build.argv):
            reason = "A wheel is built instead. For an editable tree, set build.install to develop."
            self.remark("corrected", build.at, reason)


_SCHEDULERS = {
    "SBATCH": (
        "slurm",
        {"partition": "-p|--partition", "account": "-A|--account", "qos": "-q|--qos"}
        | {"compile.time": "-t|--time(?!-)"},
    ),
    "PBS": ("pbs", {"partition": "-q", "account": "-A", "compile.time": r"-l\s*walltime"}),
}


def _name(path: str) -> str:
    return PurePath(guessed(path)).name or "."


def _is_torch(address: str) -> bool:
    name = _name(by_default(address) if ":-" in address else address).removesuffix(".git")
    return _TORCH.fullmatch(name) is not None


def _likeness(state: State) -> tuple[int, bool]:
    """How surely a build in this state is PyTorch's. It starts with 0 for another package."""
    folder = guessed(state["."].value)
    clone = state.get(f"git {_name(folder)}")
    has_switches = any(is_build_switch(name) and s.exported for name, s in state.items())
    if _is_torch(clone.value if clone else folder):
        return 3, False
    if _OTHER_PACKAGE.search(folder):
        return 0, False
    return (2 if _is_torch(folder) else 0 if clone and not has_switches else 1), has_switches
