"""Following a script's variables, functions, conditions and loops, without running any of it.

Where only running would decide a condition, both paths are followed, and each value in which
they end up differing is marked as a guess.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from buildkit.errors import InputError
from buildkit.init.expansion import (
    GUESS,
    SEPARATOR,
    UNKNOWN,
    Expander,
    by_default,
    guessed,
    is_known,
    outcome,
)
from buildkit.init.syntax import Script, Word
from buildkit.site.variables import NAME

if TYPE_CHECKING:
    from tree_sitter import Node

ASSIGNMENT = re.compile(rf"({NAME})(\+|\[.*?\])?=(.*)", re.DOTALL)
COMMANDS = {"command", "declaration_command", "unset_command", "variable_assignment"}
COMMANDS |= {"variable_assignments"}
_DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
_PREFIXES = ("env", "time", "nohup", "nice", "exec", "command", "builtin")
_MAX_STEPS = 20_000


@dataclass(frozen=True)
class Setting:
    value: str
    line: int = 0
    #: As the script has it.
    text: str = ""
    exported: bool = False


#: What one path through the script has set: variables by name, the exit status as "?", the
#: arguments as "@" and the folder as ".". It is empty once the path has ended.
State = dict[str, Setting]


class Shell:
    #: How the keys start that keep their values when a subshell ends.
    OUTLIVES: tuple[str, ...] = ("?",)

    def __init__(self, script: Script) -> None:
        self.script = script
        self.state: State = {"?": Setting("0"), "@": Setting(UNKNOWN), ".": Setting(".")}
        #: All that any path set, what of it was read, and where the commands that ran start.
        self.settings: list[Setting] = []
        self.read: list[tuple[int, str]] = []
        self.ran: set[int] = set()
        #: How many of the reads came before the current command.
        self.reads_before = 0
        self._expand = Expander(script, self.lookup, self._assign_default)
        self._functions: dict[str, Node] = {}
        #: For each open call, the values that its local variables hide.
        self._hidden: list[dict[str, Setting | None]] = []
        #: The paths that have left by each of these commands.
        self._left: dict[str, list[State]] = {
            w: [] for w in ("exit", "return", "break", "continue")
        }
        self._steps, self._programs = itertools.count(), 0

    def command(self, argv: list[str], here: Setting, prefixed: list[str]) -> None:
        """Called for each command that is neither a function nor about variables.

        `prefixed` names the variables that are set for it alone.
        """
        raise NotImplementedError

    def disagree(self, name: str, states: Sequence[State]) -> list[Setting | None]:
        """Each path's setting, or only the first if they agree."""
        found = [state.get(name) for state in states]
        return found if len({s and (s.value, s.exported) for s in found}) > 1 else found[:1]

    def follow(self) -> None:
        self._until("exit", partial(self._run, self.script.root))

    def put(self, name: str, value: str, at: Setting) -> None:
        self.state[name] = replace(at, value=value)
        self.settings.append(at)

    def lookup(self, name: str) -> str:
        if name.isdigit() or name in "#*":
            given = self.state["@"].value
            words = given.split(SEPARATOR) if given else []
            named = {str(i): word for i, word in enumerate(words, 1)}
            named |= {"0": UNKNOWN, "#": str(len(words)), "*": " ".join(words)}
            return UNKNOWN if given == UNKNOWN else GUESS * (GUESS in given) + named.get(name, "")
        if name == "PWD":
            folder = self.state["."].value
            return folder if guessed(folder).startswith(("/", "$")) else f"{GUESS}${{PWD}}/{folder}"
        if name in "?$!" or re.fullmatch(r"BASH\w*|RANDOM|OLDPWD", name):
            return UNKNOWN
        if setting := self.state.get(name):
            self.read.append((setting.line, setting.text))
            return setting.value
        may_be_set = "sourced file" in self.state and name not in ("HOME", "USER")
        may_be_set |= name.startswith(("SLURM_", "PBS_"))  # They differ in the tool's own job.
        return f"{GUESS * may_be_set}${{{name}}}"

    def merged(self, states: Sequence[State]) -> State:
        """Where the paths differ, the first gives the guess."""
        states, result = [state for state in states if state], {}
        for name in dict.fromkeys(itertools.chain(*states)):
            first, *others = found = self.disagree(name, states)
            setting = next(filter(None, found))
            if others:
                value = GUESS + guessed(first.value if first else UNKNOWN)
                setting = replace(
                    setting, value=value, exported=any(s and s.exported for s in found)
                )
            result[name] = setting
        return result

    def succeed(self, result: bool | None = True, *, sure: bool = True) -> None:
        if self.state:
            self.state["?"] = Setting(GUESS * (result is None or not sure) + "10"[bool(result)])

    def _run(self, *nodes: Node) -> None:
        for node in nodes:
            if next(self._steps) > _MAX_STEPS:
                raise InputError(
                    f"{self.script.path} runs too many commands to follow.",
                    fix="Import a copy with only the part that builds PyTorch.",
                )
            if self.state and node.is_named:
                self._statement(node, node.child_by_field_name("body"))

    def _statement(self, node: Node, body: Node | None) -> None:
        children = [child for child in node.children if child.type != "comment"]
        match node.type:
            case kind if kind in COMMANDS:
                self.ran.add(node.start_byte)
                self._simple(self.script.words([node] if kind.endswith("ment") else children))
            case "list":
                self._run(children[0])
                second, skip = partial(self._run, children[-1]), partial(self._run)
                self._branch(*((second, skip) if children[1].type == "&&" else (skip, second)))
            case "negated_command":
                self._run(*children)
                self._branch(partial(self.succeed, False), self.succeed)
            case "pipeline" | "subshell":
                for part in [children] if node.type == "subshell" else zip(node.named_children):
                    before = dict(self.state)
                    self._until("exit", partial(self._run, *part))
                    kept = {k: s for k, s in self.state.items() if k.startswith(self.OUTLIVES)}
                    self.state = before | kept
            case "test_command":
                parts = children[1:-1]
                while nested := next((p for p in parts if p.type.endswith("ary_expression")), None):
                    parts[parts.index(nested) : parts.index(nested) + 1] = nested.children
                self._test([self._expand.value(word) for word in self.script.words(parts)])
            case "if_statement":
                self._if(node, *(child for child in children if child.type.endswith("_clause")))
            case "case_statement":
                subject = self._expand.value(self._words(node, "value")[0])
                self._case(subject, *(child for child in children if child.type == "case_item"))
            case "for_statement" | "while_statement" | "c_style_for_statement" if body:
                self._until("break", partial(self._loop, node, body))
            case "function_definition" if body:
                self._functions[self._expand.value(self._words(node, "name")[0])] = body
            case "compound_statement" if children[0].type == "((":
                self._simple([Word(node.start_byte, node.end_byte, [])])
                self.succeed(None)
            case _:
                self._run(*children)

    def _words(self, node: Node, field: str) -> list[Word]:
        return self.script.words(node.children_by_field_name(field))

    def _branch(self, on_success: Callable[[], None], on_failure: Callable[[], None]) -> None:
        if not self.state:
            return
        before, status, ends = self.state, self.state["?"].value, []
        for succeeds in ["0" in status, "0" not in status][: 1 + (GUESS in status)]:
            self.state = dict(before)
            self.succeed(succeeds)
            (on_success if succeeds else on_failure)()
            ends.append(self.state)
        self.state = self.merged(ends)

    def _until(self, keyword: str, run: Callable[[], None]) -> None:
        outer, self._left[keyword] = self._left[keyword], []
        run()
        if keyword != "exit":
            self.state = self.merged([self.state, *self._left[keyword]])
        elif not self.state:  # The paths that exit before the last are taken for errors.
            self.state = self._left[keyword][-1]
        self._left[keyword] = outer

    def _test(self, words: Sequence[str]) -> None:
        result = outcome([by_default(word) for word in words])
        is_sure = result is not None and is_known("".join(words))
        self.succeed(words[:1] == ["!"] if result is None else result, sure=is_sure)

    def _if(self, clause: Node | None = None, *others: Node) -> None:
        parts = [part for part in clause.children if part not in others] if clause else []
        then = next((i for i, part in enumerate(parts) if part.type == "then"), 0)
        programs = self._programs
        self._run(*parts[:then])
        if not then:
            self.succeed()
        elif self.state and self._programs > programs:
            # Elsewhere a program is assumed to succeed. Here the script itself doubts it.
            self.succeed("0" in self.state["?"].value, sure=False)
        self._branch(partial(self._run, *parts[then:]), partial(self._if, *others))

    def _case(self, subject: str, item: Node | None = None, *others: Node) -> None:
        patterns = [self._expand.value(w) for w in self._words(item, "value")] if item else ["*"]
        self._test([word for pattern in patterns for word in ("||", subject, "=", pattern)][1:])
        if "*" in patterns:
            self.succeed()
        parts = itertools.dropwhile(lambda part: part.type != ")", item.children if item else [])
        self._branch(partial(self._run, *parts), partial(self._case, subject, *others))

    def _loop(self, node: Node, body: Node) -> None:
        once = partial(self._until, "continue", partial(self._run, body))
        names, values = (
            self._words(node, "variable"),
            self._expand.values(self._words(node, "value")),
        )
        is_listed = values and not re.search(rf"[*?{{{UNKNOWN}]", "".join(values))
        for value in values if is_listed else [UNKNOWN]:
            for name in names if self.state else ():
                self.state[self._expand.value(name)] = Setting(value)
            if is_listed:
                once()
            else:
                self._run(*(n for n in node.children_by_field_name("condition") if n.is_named))
                self.succeed(None)
                self._branch(once, self.succeed)

    def _simple(self, words: Sequence[Word]) -> None:
        before, self.reads_before = dict(self.state), len(self.read)
        given = list(itertools.takewhile(self._is_assignment, words))
        declares = self._expand.value(words[0]) in _DECLARATIONS
        # Bash expands a command's arguments before it sets the variables in front of it.
        fields = [f for word in words[len(given) :] for f in self._fields(word, whole=declares)]
        names = [self._assign(self._fields(word, whole=True)[0], bool(fields)) for word in given]
        while fields[1:] and fields[0].value in _PREFIXES and fields[1].value[:1] != "-":
            del fields[0]
            while fields[1:] and ASSIGNMENT.fullmatch(fields[0].value):
                names.append(self._assign(fields.pop(0), True))
        self.succeed()
        if fields:
            text = self.script.text(words[len(given)].start, words[-1].end).replace("\\\n", " ")
            self._dispatch(fields, Setting("", fields[0].line, text), names)
            self._restore({name: before.get(name) for name in names})

    def _is_assignment(self, word: Word) -> bool:
        return bool(ASSIGNMENT.match(self.script.text(word.start, word.end)))

    def _fields(self, word: Word, *, whole: bool) -> list[Setting]:
        is_whole = whole and self._is_assignment(word)
        values = [self._expand.value(word)] if is_whole else self._expand.values([word])
        line, text = self.script.line(word.start), self.script.text(word.start, word.end)
        return [Setting(value, line, text) for value in values if value != GUESS]

    def _assign(self, given: Setting, exported: bool) -> str:
        found = ASSIGNMENT.fullmatch(given.value)
        name, form, value = found.groups() if found else (given.value, "+", "")
        if form == "+":
            is_array = given.text.startswith(f"{name}+=(")
            value = self.lookup(name) + SEPARATOR * is_array + value
        elif form:
            value = UNKNOWN
        if "+=" not in given.text and "=(" not in given.text and found:
            value = value.replace(SEPARATOR, " ")
        # A search path is in the environment already, so it needs no `export`.
        was = self.state.get(
            name, Setting("", exported=bool(re.fullmatch(r"(LD_\w+|C?)PATH", name)))
        )
        exported = exported or was.exported or "set -a" in self.state
        self.put(name, value, replace(given, exported=exported))
        return name

    def _assign_default(self, name: str, value: str, offset: int) -> None:
        self._assign(Setting(f"{name}={value}", self.script.line(offset), name), False)

    def _restore(self, hidden: dict[str, Setting | None]) -> None:
        for name, setting in hidden.items() if self.state else ():
            self.state.pop(name, None)
            self.state |= {name: setting} if setting else {}

    def _dispatch(self, fields: Sequence[Setting], here: Setting, prefixed: list[str]) -> None:
        program, *args = argv = [field.value for field in fields]
        flags = "".join(arg for arg in args if arg.startswith("-"))
        named = [f for f in fields[1:] if re.match(rf"{NAME}(\+?=|$)", f.value)]
        if body := self._functions.get(guessed(program)):
            self._hidden.append({"@": self.state["@"]})
            self.state["@"] = Setting(SEPARATOR.join(args))
            self._until("return", partial(self._run, body))
            self._restore(self._hidden.pop())
        elif program in self._left:
            self.succeed(args in ([], ["0"]), sure=args != [] and is_known(args[0]))
            self._left[program].append(self.state)
            self.state = {}
        elif program in _DECLARATIONS and len(named) + flags.count("-") == len(args):
            for field in named if "f" not in flags else ():
                name = re.split("[+=]", field.value)[0]
                if self._hidden and program not in ("export", "readonly") and "g" not in flags:
                    self._hidden[-1].setdefault(name, self.state.get(name))
                self._assign(field, program == "export" or "x" in flags)
                if "n" in flags:
                    self.state[name] = replace(self.state[name], exported=False)
        elif program == "unset":
            for field in named:
                self.put(field.value, "", here)
        elif program in ("read", "getopts", "mapfile"):
            for field in named:
                self._assign(replace(here, value=f"{field.value}={UNKNOWN}"), False)
        elif program == "shift" and self.state["@"].value != UNKNOWN:
            count = int(args[0]) if re.fullmatch("[0-9]", "".join(args)) else 1
            self.state["@"] = Setting(SEPARATOR.join(self.lookup("@").split(SEPARATOR)[count:]))
        elif program in ("test", "false"):
            self._test(args or [""])
        elif program == "set" and (switch := re.search(r"([-+])(\w*a\b|a|o allexport)", here.text)):
            self._restore({"set -a": here if switch[1] == "-" else None})
        else:
            self._programs += program not in ("true", ":")
            self.command(argv, here, prefixed)
