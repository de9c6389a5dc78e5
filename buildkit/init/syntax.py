"""A shell script's syntax tree, from tree-sitter."""

from __future__ import annotations

import re
import sys
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.errors import InputError
from buildkit.files import read_user_text
from buildkit.site.variables import NAME

if TYPE_CHECKING:
    from tree_sitter import Node

#: What a guide asks its reader to replace, such as <path to MPI>.
PLACEHOLDER = r"(?<!<)<[A-Za-z/][\w /-]*[A-Za-z]>"
#: Undoes what web pages, terminals and word processors do to a script, and reads csh's setenv.
_REPAIRS = {
    "[\xa0\u202f]": " ",
    "[\u201c\u201d]": '"',
    "[\u2018\u2019]": "'",
    r"(?<=\s)[\u2013\u2014](?=\w{4})": "--",
    r"(?<=\s)[\u2013\u2014](?=\w)|\u2212": "-",
    r"[\u200b\ufeff]|\x1b\[[\d;]*m|^[ \t]*```\w*$|^\$ |(?<=\\)[ \t]+$": "",
    rf"^([ \t]*)setenv[ \t]+({NAME})[ \t]*": r"\1export \2=",
}
#: tree-sitter-bash 0.25 splits words at `$A/$B/c` and at an escaped blank, joins a line that starts
#: with a backslash to the one before, and lacks `${A:-b;c}` and `time`. So it parses a copy with
#: these masked.
_AS_LETTERS = re.compile(
    rb"\$[\w@*#?$!]|\\[\\ ]|(?<=[^\\]\n)\\(?=\w)|(?<=:[-=])[\w.;:+ -]*\w(?=\})|"
    + PLACEHOLDER.encode()
)
_AS_BLANKS = re.compile(rb"(?m)(?<=[^\\]\n)[ \t]*\\$|^[ \t]*time(?= +[^- ])")
#: These are blanked too: the grammar binds one to a whole `a && b`, and adds later words to it.
_REDIRECTIONS = {"file_redirect", "herestring_redirect", "<<", "<<-"}
_REDIRECTIONS |= {"heredoc_start", "heredoc_body", "heredoc_end"}
#: An error inside one of these spoils only a value, and not the script's structure.
_SELF_CONTAINED = ("expansion", "command_substitution", "arithmetic_expansion", "test_command")


@dataclass
class Word:
    start: int
    end: int
    nodes: list[Node]


class Script:
    def __init__(self, path: Path) -> None:
        self.path, text = path, read_user_text(path, limit=256 * 1024)
        if "\0" in text:
            raise InputError(f"{path} is not text.", fix="Give the shell script itself.")
        for pattern, replacement in _REPAIRS.items():
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        self.source = f"{text}\n".encode()
        masked = _AS_LETTERS.sub(lambda found: b"x" * len(found[0]), self.source)
        self.root = _parse(_AS_BLANKS.sub(lambda found: b" " * len(found[0]), masked))
        if error := _first_error(self.root):
            raise InputError(
                f"{path}:{self.line(error.start_byte)}: cannot parse this as bash.",
                fix="Look for an open quote or block with `bash -n`. "
                "If bash accepts the script, import a copy without that command.",
            )

    def text(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")

    def line(self, offset: int) -> int:
        return self.source.count(b"\n", 0, offset) + 1

    def words(self, nodes: Iterable[Node]) -> list[Word]:
        """Joins the nodes that no blank separates."""
        words: list[Word] = []
        for node in (node for node in nodes if node.type != "comment"):
            if words and self.text(words[-1].end, node.start_byte) in ("", "\\\n"):
                words[-1] = Word(words[-1].start, node.end_byte, [*words[-1].nodes, node])
            else:
                words.append(Word(node.start_byte, node.end_byte, [node]))
        return words


def outermost(nodes: Iterable[Node], types: Container[str]) -> Iterator[Node]:
    for node in nodes:
        yield from [node] if node.type in types else outermost(node.children, types)


def _parse(source: bytes) -> Node:
    try:
        import tree_sitter_bash
        from tree_sitter import Language, Parser
    except ImportError:  # pyproject.toml asks for them only where they have wheels.
        raise InputError(
            "Reading a shell script needs tree-sitter, which has no wheel for this processor.",
            fix=f"Compile it: {sys.executable} -m pip install tree-sitter tree-sitter-bash",
        ) from None
    parser, plain = Parser(Language(tree_sitter_bash.language())), bytearray(source)
    for node in outermost([parser.parse(source).root_node], _REDIRECTIONS):
        end = (node.child_by_field_name("destination") or node).end_byte
        plain[node.start_byte : end] = b" " * (end - node.start_byte)
    return parser.parse(bytes(plain)).root_node


def _first_error(node: Node) -> Node | None:
    if node.is_error or node.is_missing:  # It may span the file: name the token that is left open.
        return next((c for c in node.children if not c.is_named and c.type != ";"), node)
    if node.type in _SELF_CONTAINED and not node.children[-1].has_error:
        return None
    return next(filter(None, (_first_error(c) for c in node.children if c.has_error)), None)
