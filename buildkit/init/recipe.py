"""What an install script would do: its variables, modules, source and launch line."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from buildkit.checks.variable_names import is_run_time_variable
from buildkit.errors import InputError
from buildkit.files import read_user_text
from buildkit.init.draft import Remark
from buildkit.init.shell import UNKNOWN, Command, UnclosedError, expand, read_commands
from buildkit.payload.redactor import Redactor
from buildkit.site.values import MODULE_VERBS
from buildkit.site.variables import NAME
from buildkit.source.addresses import without_credentials

_MAX_BYTES = 256 * 1024
_ASSIGNMENT = re.compile(rf"({NAME})(\+?)=(.*)", re.DOTALL)
#: What web pages and word processors make of a script.
_TYPOGRAPHY = str.maketrans(
    {"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\u2212": "-"}
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2018\u2019", "'")
)
_OPENERS, _ENDERS = ("if", "for", "while", "until", "case", "select"), ("fi", "done", "esac")
_PREAMBLES = ("env", "time", "nohup", "nice", "exec", "command", "$")
_LAUNCHERS = ("mpirun", "mpiexec", "srun", "ibrun")
_PROTOCOL = re.compile(r"none|pmi\w+|cray_shasta")
#: These leave nothing that a manifest needs.
_IDLE = re.compile(
    r"(set|echo|printf|date|pwd|ls|mkdir|which|hostname|true|:|exit|tee|test|\[\[?)( .*)?"
    r"|(module|ml) (list|avail|spider|show)( .*)?|ml|git (status|log|fetch|pull|branch)( .*)?",
    re.DOTALL,
)
_DONE_BY_BUILD = {
    r"git (-C \S+ )?submodule .*": "`build` fetches the submodules itself.",
    r"git clean .*|make clean|.*setup\.py clean.*|rm -\w+ (\./)?build/?": (
        "Left out: `build` works in a tree of its own, and reuses what is still right."
    ),
    r".*pip[\d.]* install .*-r requirements(-build)?\.txt": "`build` installs these itself.",
}
_LEFT_TO_THE_USER = {
    r"\bactivate\b": (
        "A build gets an environment of its own. Set `python` to the one to build for."
    ),
    r"\b(pip[\d.]*|conda) install\b": "If the compile needs these, add build.requires.",
    r"^(git (apply|am|cherry-pick)|patch|sed -i)\b": (
        "If this changes PyTorch's source, list it under `patches` as a patch file."
    ),
}
_BUILD = re.compile(
    r"(?!echo |printf )(.*setup\.py( \S+)*? (develop|install|build|bdist_wheel)( .*)?"
    r"|.*pip[\d.]* (install|wheel)( \S+)*? \.( .*)?|.* -m build( .*)?)"
)


@dataclass(frozen=True)
class Setting:
    value: str
    line: int
    text: str


@dataclass
class Recipe:
    #: As the last build command saw them, or as they were at the end.
    variables: dict[str, Setting] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    #: Names that the script reads itself.
    used: set[str] = field(default_factory=set)
    rank_variables: dict[str, Setting] = field(default_factory=dict)
    modules: list[Setting] = field(default_factory=list)
    #: By manifest key, such as `source.ref`.
    keys: dict[str, Setting] = field(default_factory=dict)
    #: The scheduler's directives, without their `#SBATCH` or `#PBS`.
    directives: list[Setting] = field(default_factory=list)
    folder: str = ""
    hipifies: bool = False
    builds: bool = False
    remarks: list[Remark] = field(default_factory=list)

    def corrected(self, at: Setting, reason: str) -> None:
        self.remarks.append(Remark(at.line, "corrected", _without_secrets(at.text), reason))

    def not_understood(self, at: Setting, reason: str) -> None:
        self.remarks.append(Remark(at.line, "not understood", _without_secrets(at.text), reason))


def _without_secrets(text: str) -> str:
    return Redactor().text(without_credentials(text))


def protocol_options(words: Sequence[str]) -> list[str]:
    """srun's `--mpi=pmi2` among a command's words, also if it is written as two."""
    return [
        f"--mpi={value}" if word == "--mpi" else word
        for word, value in itertools.pairwise([*words, ""])
        if word.startswith("--mpi=") or (word == "--mpi" and _PROTOCOL.fullmatch(value))
    ]


def read_recipe(path: Path) -> Recipe:
    text = read_user_text(path, limit=_MAX_BYTES).translate(_TYPOGRAPHY)
    text = re.sub(r"\x1b\[[\d;]*m", "", text)  # Copied from a terminal.
    if "\0" in text:
        raise InputError(f"{path} is not text.", fix="Give the shell script itself.")
    text = re.sub(r"(?<=\s)[\u2013\u2014](?=\w\w\w\w)", "--", text)
    text = re.sub(r"(?<=\s)[\u2013\u2014](?=\w)", "-", text)
    text = re.sub(r"(?m)^\s*?```\w*$", lambda fence: "\n" * fence[0].count("\n"), text)
    text = re.sub(rf"(?m)^([ \t]*)setenv[ \t]+({NAME})[ \t]*", r"\1export \2=", text)  # csh
    reader = _Reader()
    reader.recipe.used = set(re.findall(rf"\$\{{?({NAME})", text))
    for number, line in enumerate(text.split("\n"), 1):
        if directive := re.match(r"\s*#(SBATCH|PBS)\s+(-.*?)\s*(?:\s#.*)?$", line):
            kind = "slurm" if directive[1] == "SBATCH" else "pbs"
            reader.recipe.keys["scheduler.kind"] = Setting(kind, number, line)
            for option in re.split(r"\s+(?=--?[a-zA-Z])", directive[2]):
                given = Setting(option, number, f"#{directive[1]} {option}")
                reader.recipe.directives.append(given)
    fix = "Check the script with `bash -n`."
    try:
        for command in read_commands(text):
            reader.take(command)
    except UnclosedError as error:
        number = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}:{number}: a quote or a bracket is not closed.", fix=fix) from None
    except RecursionError:
        raise InputError(f"{path}: its brackets are nested too deeply.", fix=fix) from None
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self.recipe = Recipe()
        self._shell: dict[str, Setting] = {}
        self._exported: set[str] = set()
        #: For each block that is open: whether it may not run, as a condition or a function.
        self._open: list[bool] = []
        self._after_test = False
        self._build_line = 0
        #: The folders of the other repositories that the script clones.
        self._other_clones: set[str] = set()
        #: Where `cd -` and `popd` lead.
        self._last_folder = self.recipe.folder
        self._pushed: list[str] = []

    def finish(self) -> Recipe:
        if not self.recipe.builds:
            self.recipe.variables, self.recipe.exported = self._shell, self._exported
        for name, setting in self._shell.items():
            if is_run_time_variable(name):
                self.recipe.rank_variables.setdefault(name, setting)
            elif setting.line > self._build_line and self.recipe.builds:
                self.recipe.not_understood(setting, "It comes after the build.")
        return self.recipe

    def take(self, command: Command) -> None:
        words = list(command.words)
        here = Setting("", words[0].line, " ".join(word.raw for word in words))
        is_conditional = command.after == "||" or (command.after == "&&" and self._after_test)
        self._after_test = words[0].raw in ("[", "[[", "test") or is_conditional
        while words and words[0].raw in ("then", "else", "do", "{", "}", *_ENDERS):
            word = words.pop(0).raw
            if word == "{":  # A function's body, or the other half of an `||`.
                self._open.append(command.after == ")" or is_conditional)
            elif word in ("}", *_ENDERS) and self._open:
                self._open.pop()
        if not words or command.after in ("|", "|&"):
            return
        if words[0].raw in _OPENERS or (words[0].raw == "function" and words[-1].raw == "{"):
            self._open.append(True)
        elif is_conditional or any(self._open):
            if words[0].raw != "elif" and not _IDLE.fullmatch(" ".join(w.raw for w in words)):
                reason = "It is inside a condition, a loop or a function. Add it yourself."
                self.recipe.not_understood(here, reason)
        else:
            self._run(Command(command.after, words))

    def _run(self, command: Command) -> None:
        words, own = list(command.words), dict(self._shell)
        given: list[str] = []
        is_export = False
        while words:
            word = words[0]
            if assignment := _ASSIGNMENT.fullmatch(word.raw):
                name, appends, raw = assignment.groups()
                value = expand((f"${{{name}}}" if appends else "") + raw, _values(own))
                own[name] = Setting(value, word.line, word.raw)
                given.append(name)
            elif word.raw in ("export", "declare", "readonly") and not given:
                is_export = True
            elif is_export and re.fullmatch(rf"{NAME}|-\w+", word.raw):
                given.append(word.raw)
            elif word.raw not in _PREAMBLES:
                break
            del words[0]
        if not words:
            self._shell = own
            self._exported.update(given if is_export else ())
            return
        argv = [expand(word.raw, _values(self._shell)) for word in words]
        here = Setting("", words[0].line, " ".join(word.raw for word in words))
        line = " ".join(argv)
        if _BUILD.fullmatch(line):
            self.recipe.variables, self.recipe.exported = own, self._exported | set(given)
            self._build(argv, here)
        elif PurePath(argv[0]).name in _LAUNCHERS:
            self.recipe.rank_variables |= {name: own[name] for name in given if name in own}
            self._launch(argv, here)
        else:
            self._other(argv, here)
            for name in given:
                if name in own and own[name] != self._shell.get(name):
                    reason = f"It was set for `{argv[0]}` alone, and not for the build."
                    self.recipe.not_understood(own[name], reason)

    def _build(self, argv: Sequence[str], here: Setting) -> None:
        self.recipe.builds, self._build_line = True, here.line
        if re.fullmatch(r".*/python[\d.]*|python3\.\d+", argv[0]):
            self._key("python", argv[0], here)
        if {"develop", "-e", "--editable"} & set(argv):
            reason = "A wheel is built instead. For an editable tree, set build.install to develop."
            self.recipe.corrected(here, reason)

    def _launch(self, argv: Sequence[str], here: Setting) -> None:
        self._key("launch.launcher", argv[0], here)
        for option in protocol_options(argv):
            self._key("launch.args", option, here)
        pairs: list[str] = []
        for flag, value, after in zip(argv, [*argv[1:], ""], [*argv[2:], "", ""], strict=False):
            if flag in ("-genv", "-env", "-x"):
                pairs.append(value if "=" in value or flag == "-x" else f"{value}={after}")
            elif flag.startswith("--export="):
                pairs += re.split(rf",(?={NAME}=)", flag.partition("=")[2])
        for pair in pairs:
            if assignment := _ASSIGNMENT.fullmatch(pair):
                self.recipe.rank_variables[assignment[1]] = Setting(assignment[3], here.line, pair)
        reason = "The launcher, its variables and --mpi are kept. Give the rest to `launch`."
        self.recipe.corrected(here, reason)

    def _other(self, argv: Sequence[str], here: Setting) -> None:
        line = " ".join(argv)
        done = next((why for text, why in _DONE_BY_BUILD.items() if re.fullmatch(text, line)), None)
        if done:
            self.recipe.corrected(here, done)
        elif _IDLE.fullmatch(line):
            pass
        elif argv[0] in ("module", "ml"):
            self._module(argv, here)
        elif argv[0] == "unset":
            self._shell = {name: s for name, s in self._shell.items() if name not in argv}
        elif (argv[0], len(argv)) in (("cd", 2), ("pushd", 2), ("popd", 1)):
            self._change_folder(argv)
        elif line.endswith("build_amd.py"):
            self.recipe.hipifies = True
        elif argv[0] == "git" and self._git(argv, here):
            pass
        else:
            advice = (advice for text, advice in _LEFT_TO_THE_USER.items() if re.search(text, line))
            self.recipe.not_understood(here, next(advice, "A manifest has nothing like it."))

    def _change_folder(self, argv: Sequence[str]) -> None:
        if self.recipe.builds:
            return
        left = self.recipe.folder
        if argv[0] == "pushd":
            self._pushed.append(left)
        if argv[0] == "popd":
            self.recipe.folder = self._pushed.pop() if self._pushed else left
        elif argv[1] == "-":
            self.recipe.folder = self._last_folder
        else:
            is_rooted = argv[1].startswith(("/", "$"))
            self.recipe.folder = str(PurePath("" if is_rooted else left, argv[1]))
        self._last_folder = left

    def _module(self, argv: Sequence[str], here: Setting) -> None:
        words = [w for word in argv[1:] for w in word.split() if not w.startswith("--")]
        has_verb = bool(words) and words[0] in MODULE_VERBS
        if (
            UNKNOWN in "".join(words)
            or (not has_verb and argv[0] == "module")
            or "restore" in words
        ):
            self.recipe.not_understood(here, "List the modules that it brings under `modules`.")
            return
        verb = MODULE_VERBS[words.pop(0)] if has_verb else "load"
        if verb == "load":  # `ml -name` unloads.
            entries = [f"unload {word[1:]}" if word[0] == "-" else word for word in words]
        else:
            entries = [" ".join([verb, *(w if "$" in w else shlex.quote(w) for w in words)])]
        self.recipe.modules += [Setting(entry, here.line, here.text) for entry in entries]

    def _git(self, argv: Sequence[str], here: Setting) -> bool:
        words = [part for word in argv[1:] for part in re.split(r"(?<=--branch)=", word)]
        if words[:1] == ["clone"]:
            urls = [word for word in words if re.search(r"://|@.*:", word)]
            if not urls or not re.search(r"torch(\.git)?/?$", urls[0], re.IGNORECASE):
                folders = (PurePath(word).name.removesuffix(".git") for word in [*urls, words[-1]])
                self._other_clones.update(folders)
                return False
            self._key("source.git", without_credentials(urls[0]), here)
            for flag, value in itertools.pairwise(words):
                if flag in ("-b", "--branch"):
                    self._key("source.ref", value, here)
            return True
        refs = [word for word in words[1:] if not word.startswith("-")]
        is_checkout = words[:1] in (["checkout"], ["switch"]) and not {"--", "."} & set(words)
        if not (is_checkout and refs) or self.recipe.builds or self._is_in_another_repository():
            return False
        is_new_branch = len(refs) == 1 and {"-b", "-B", "-c", "-C"} & set(words)
        if not is_new_branch:
            self._key("source.ref", re.sub("^(origin|tags)/", "", refs[-1]), here)
        return True

    def _is_in_another_repository(self) -> bool:
        folder = PurePath(os.path.normpath(self.recipe.folder))
        return folder.name in self._other_clones or "third_party" in folder.parts

    def _key(self, key: str, value: str, here: Setting) -> None:
        self.recipe.keys[key] = Setting(value, here.line, here.text)


def _values(settings: dict[str, Setting]) -> dict[str, str]:
    return {name: setting.value for name, setting in settings.items()}
