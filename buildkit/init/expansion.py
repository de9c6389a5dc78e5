"""The values of a script's words, spelt as in a manifest: an inherited variable stays ${NAME}."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from buildkit.init.syntax import PLACEHOLDER, Script, Word, outermost
from buildkit.site.variables import NAME, escape

if TYPE_CHECKING:
    from tree_sitter import Node

#: Stands in a value for a part that only running the script would tell.
UNKNOWN = "\ufffc"
#: Marks a value that is a guess. Like UNKNOWN, it passes into every value made from it.
GUESS = "\ufff9"
#: Separates the words in an array, in "$@", and in a variable without quotes.
SEPARATOR = "\0"
_NESTED = {"string", "raw_string", "ansi_c_string", "array", "expansion", "arithmetic_expansion"}
_NESTED |= {"command_substitution", "process_substitution"}
_PLAIN = re.compile(
    rf"\\(?P<escaped>\$\{{?\w*|.)|\$(?P<name>{NAME}|[\d@*#?$!])|\$\{{(?P<braced>{NAME})\}}"
    rf"|(?P<home>(?<![^=:])~(?![^/:]))|\$[({{[]|`|{PLACEHOLDER}",
    re.DOTALL,
)
_PARAMETER = re.compile(rf"\$\{{({NAME}|\d+|[@*])(\[[@*]\])?(:?[-=+?]|##?|%%?|//?|:|(?=\}}))")
_LOOKUP = re.compile(r"(?:which|command -v|type -[pP]) +([\w.+-]+)")


def guessed(value: str) -> str:
    return value.replace(GUESS, "")


def is_known(value: str) -> bool:
    return not re.search(rf"[{UNKNOWN}{GUESS}]|\$\{{", value)


def by_default(value: str) -> str:
    """The value if the script gets no arguments and inherits no variable."""
    return re.sub(rf"[{UNKNOWN}{GUESS}]|\$\{{\w+(?::-([^}}]*))?\}}", r"\1", value)


@dataclass(frozen=True)
class Expander:
    script: Script
    #: Gives ${NAME} for a variable that the script has not set.
    lookup: Callable[[str], str]
    assign: Callable[[str, str, int], None]

    def value(self, word: Word, *, quoted: bool = False, split: bool = False) -> str:
        def plain(found: re.Match[str]) -> str:
            if text := found["escaped"]:
                is_kept = quoted and text[0] not in '$`"\\\n'
                return "\\" * is_kept + escape(text.strip("\n"))
            if found["home"]:
                return "~" if quoted else self.lookup("HOME")
            name = found["name"] or found["braced"]
            return fields(self.lookup(name)) if name else UNKNOWN

        def fields(text: str) -> str:
            return re.sub(r"\s+", SEPARATOR, text) if split else text

        value, position = "", word.start
        for node in outermost(word.nodes, _NESTED):
            start = node.end_byte - len((node.text or b"").lstrip())  # It may include a blank.
            if position <= start < word.end:
                value += _PLAIN.sub(plain, self.script.text(position, start))
                inner, position = self._nested(node, start), node.end_byte
                value += inner if node.type.endswith(("string", "array")) else fields(inner)
        value += _PLAIN.sub(plain, self.script.text(position, word.end))
        return value if len(value) <= 64 * 1024 else UNKNOWN

    def values(self, words: Iterable[Word]) -> list[str]:
        """A command's arguments. An empty one counts only if it has quotes."""
        return [
            field
            for word in words
            for field in self.value(word, split=True).split(SEPARATOR)
            if field or re.fullmatch(r"""''|"[^@]*\"""", self.script.text(word.start, word.end))
        ]

    def _nested(self, node: Node, start: int) -> str:
        text, end = self.script.text(start, node.end_byte), node.end_byte - 1
        if node.type == "raw_string":
            return escape(text[1:-1])
        if node.type == "string":
            return self.value(Word(start + 1, end, node.children), quoted=True)
        if node.type == "array":
            return SEPARATOR.join(self.values(self.script.words(node.named_children)))
        if node.type == "expansion" and (head := _PARAMETER.match(text)) and not node.has_error:
            rest = self.value(Word(start + head.end(), end, node.children))
            value = self._parameter(head[1], head[3], rest)
            if head[3].endswith("="):
                self.assign(head[1], value, start)
            return value.replace(SEPARATOR, " ") if head[2] == "[*]" else value
        if node.type == "command_substitution":
            command = text.strip("$(`) ")
            if program := _LOOKUP.fullmatch(command):
                return program[1]  # The tool looks names up itself.
            return self.lookup("PWD") if command == "pwd" else UNKNOWN
        return UNKNOWN

    def _parameter(self, name: str, action: str, rest: str) -> str:
        marked = self.lookup(name)
        value, doubt = guessed(marked), GUESS * (GUESS in marked)
        if action in ("", "?", ":?"):
            return marked
        if action.endswith("+"):  # As in ${PATH:+:$PATH}, where it does no harm to guess.
            is_sure = is_known(value) or name.endswith("PATH")
            return doubt + GUESS * (not is_sure) + (rest if value else "")
        if action.endswith(("-", "=")):
            if value == f"${{{name}}}":
                return f"{doubt}${{{name}:-{rest}}}"
            is_sure = value != UNKNOWN and (value != "" or ":" in action)
            return doubt + GUESS * (not is_sure) + (rest if value in ("", UNKNOWN) else value)
        if not is_known(value + rest) or SEPARATOR in value:
            return UNKNOWN
        return doubt + _edited(value, action, rest)


def _edited(value: str, action: str, rest: str) -> str:
    if action == ":":
        span = re.fullmatch(r"(\d*)(?::(\d+))?", rest)
        return value[int(span[1] or 0) :][: int(span[2] or len(value))] if span else UNKNOWN
    if "/" in action:
        old, _, new = rest.partition("/")
        is_text = re.fullmatch(r"[^*?[#%]+", old) and "/" not in new
        return value.replace(old, new, -1 if action == "//" else 1) if is_text else UNKNOWN
    cuts = [(value[:i], value[i:]) for i in range(min(len(value), 4096) + 1)]
    cuts = cuts if "#" in action else [(tail, head) for head, tail in reversed(cuts)]
    left = [kept for removed, kept in cuts if fnmatchcase(removed, rest)] or [value]
    return left[0] if len(action) == 1 else left[-1]


def outcome(words: Sequence[str]) -> bool | None:
    """The result of `test` with these arguments, or None if it is not a plain comparison."""
    for joiners, combine in ((("||", "-o"), any), (("&&", "-a"), all)):
        if cut := next((i for i, word in enumerate(words) if word in joiners), 0):
            halves = outcome(words[:cut]), outcome(words[cut + 1 :])
            return None if None in halves else combine(halves)
    match words:
        case ["!", *rest]:
            return None if (inner := outcome(rest)) is None else not inner
        case [text] | ["-n", text]:
            return bool(text)
        case ["-z", text]:
            return not text
        case [left, "=" | "==" | "!=" as sign, right]:
            return fnmatchcase(left, right) != (sign == "!=")
        case [left, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" as sign, right]:
            if re.fullmatch(r"[0-9]{1,18} [0-9]{1,18}", f"{left} {right}"):
                return bool(getattr(operator, sign[1:])(int(left), int(right)))
    return None
