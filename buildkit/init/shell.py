"""Reading a shell script's commands and words, without running any of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from buildkit.site.variables import BARE, NAME, escape

#: Stands in a value for a part that only running the script would tell.
UNKNOWN = "\ufffc"
_LONGEST_VALUE = 64 * 1024
_SEPARATOR = re.compile(r"\n|;;?|&&|\|\||\|&?|&(?!>)|[()]")
_BLANK = re.compile(r"(?:[ \t]|\\[ \t]*(?:\n|$))+|#[^\n]*")
_REDIRECTION = re.compile(r"\d*(?:<<<|<<-?|&>>?|[<>]&|>>|>\||[<>])[ \t]*")
_CLOSERS = {'"': '"', "'": "'", "`": "`", "$(": ")", "(": ")", "${": "}"}
_VARIABLE = re.compile(rf"\$({NAME})|\$\{{({NAME})(?:(:?[-=+?])(.*))?\}}", re.DOTALL)
_LOOKUP = re.compile(r"(?:\$\(|`)\s*(?:which|command -v|type -p) +([\w.+-]+)\s*[)`]")


class UnclosedError(ValueError):
    """A quote or a bracket that opens at `position` never closes."""

    def __init__(self, position: int) -> None:
        super().__init__(position)
        self.position = position


@dataclass(frozen=True)
class Word:
    #: As written, with its quotes.
    raw: str
    line: int


@dataclass
class Command:
    #: The operator before it, such as `&&`, or a line feed.
    after: str
    words: list[Word] = field(default_factory=list)


def read_commands(text: str) -> Iterator[Command]:
    """Simple commands in order. Comments, redirections and here-documents are passed over."""
    command, position, line = Command("\n"), 0, 1
    documents: list[str] = []
    while position < len(text):
        start = position
        if blank := _BLANK.match(text, position):
            position = blank.end()
        elif redirection := _REDIRECTION.match(text, position):
            position = _end_of_word(text, redirection.end())
            if redirection[0].strip().lstrip("0123456789") in ("<<", "<<-"):
                documents.append(re.sub(r"['\"\\]", "", text[redirection.end() : position]))
        elif separator := _SEPARATOR.match(text, position):
            position = separator.end()
            if command.words:
                yield command
            if command.words or separator[0] != "\n":  # `a &&` goes on in the next line.
                command = Command(separator[0])
            while separator[0] == "\n" and documents:
                closing = re.compile(rf"^\t*{re.escape(documents.pop(0))}[ \t]*$", re.MULTILINE)
                end = closing.search(text, position)
                position = end.end() if end else len(text)
        else:
            position = _end_of_word(text, position)
            command.words.append(Word(text[start:position], line))
        line += text.count("\n", start, position)
    if command.words:
        yield command


def _opener(text: str, position: int) -> str | None:
    return next((o for o in ('"', "'", "`", "$(", "${") if text.startswith(o, position)), None)


def _end_of_word(text: str, position: int) -> int:
    while position < len(text) and text[position] not in " \t\n;&|<>)":
        if text[position] == "(":
            if text[position - 1] != "=":
                break
            position = _end_of_group(text, position, "(")  # An array.
        elif re.match(r"\\[ \t]*\n[ \t]|\\[ \t]+\n", text[position : position + 80]):
            break
        elif opener := _opener(text, position):
            position = _end_of_group(text, position, opener)
        else:
            position += 2 if text[position] == "\\" else 1
    return min(position, len(text))


def _end_of_group(text: str, start: int, opener: str) -> int:
    position = start + len(opener)
    while position < len(text):
        if text[position] == _CLOSERS[opener]:
            return position + 1
        inner = _opener(text, position) or ("(" if text[position] == "(" else None)
        is_text = opener in ("'", "`") or (inner in ("'", "(") and opener in ('"', "${"))
        if inner and not is_text:
            position = _end_of_group(text, position, inner)
        else:
            position += 2 if text[position] == "\\" and opener != "'" else 1
    raise UnclosedError(start)


def expand(raw: str, known: Mapping[str, str], *, in_quotes: bool = False) -> str:
    """A word's value, as a manifest spells it: a variable that is not `known` stays ${NAME}."""
    value, position = "", 0
    if not in_quotes and raw.startswith("("):
        return UNKNOWN  # An array.
    if not in_quotes:
        raw = re.sub(r"(?:^|(?<=:))~(?=/|:|$)", "${HOME}", raw)
    while position < len(raw):
        opener = _opener(raw, position)
        plain = None if opener else _VARIABLE.match(raw, position)
        end = position + 1
        if opener and not (in_quotes and opener == "'"):
            end = _end_of_group(raw, position, opener)
            value += _expand_group(raw[position:end], known)
        elif plain:
            end = plain.end()
            value += known.get(plain[1], f"${{{plain[1]}}}")
        elif raw[position] == "\\":
            end, escaped = position + 2, raw[position + 1 : position + 2]
            keeps_backslash = in_quotes and escaped not in '$`"\\\n'
            value += "\\" * keeps_backslash + escaped.strip("\n")
            is_variable = escaped == "$" and BARE.match(value + raw[end:], len(value) - 1)
            value += "$" if is_variable or raw.startswith("${", position + 1) else ""
        elif re.match(r"\$[\d@*#?$!']", raw[position : position + 2]):
            value += UNKNOWN
        else:
            value += raw[position]
        position = end
    return value if len(value) <= _LONGEST_VALUE else UNKNOWN


def _expand_group(group: str, known: Mapping[str, str]) -> str:
    if group.startswith("'"):
        return escape(group[1:-1])
    if group.startswith('"'):
        return expand(group[1:-1], known, in_quotes=True)
    if lookup := _LOOKUP.fullmatch(group):
        return lookup[1]  # The tool looks names up itself.
    if not (variable := _VARIABLE.fullmatch(group)):
        return UNKNOWN
    _, name, operator, rest = variable.groups()
    action = (operator or "?")[-1]
    if action == "+":  # As in ${PATH:+:$PATH}.
        return expand(rest, known) if known.get(name, "set") else ""
    if action == "?":
        return known.get(name, f"${{{name}}}")
    default = expand(rest, known)
    return (known[name] or default) if name in known else f"${{{name}:-{default}}}"
