"""Reads YAML so that every value stays text and knows the file and line that it came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import yaml

from buildkit.errors import InputError
from buildkit.files import read_user_text

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000  # After aliases are expanded. MAX_BYTES holds then too.


@dataclass(frozen=True)
class Origin:
    """A line of a file, or a flag. Relative paths written there start from `folder`."""

    label: str
    folder: Path
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.label}:{self.line}" if self.line else self.label


class Text(str):
    """A scalar or a key, with its origin."""

    origin: Origin

    def __new__(cls, value: str, origin: Origin) -> Text:
        text = super().__new__(cls, value)
        text.origin = origin
        return text


Value: TypeAlias = "Text | list[Value] | dict[Text, Value] | None"
Document: TypeAlias = "dict[Text, Value]"


@dataclass(frozen=True)
class Problem:
    origin: Origin
    key: str
    message: str

    def __str__(self) -> str:
        return ": ".join(part for part in (str(self.origin), self.key, self.message) if part)


class ManifestError(InputError):
    """Everything that is wrong with a manifest, one problem a line."""

    def __init__(self, problems: list[Problem]) -> None:
        ordered = sorted(problems, key=lambda p: (p.origin.label, p.origin.line or 0))
        super().__init__("\n".join(dict.fromkeys(map(str, ordered))))


def read_document(path: Path, problems: list[Problem]) -> Document:
    origin = Origin(str(path), path.parent, line=1)
    value = parse(read_user_text(path, limit=MAX_BYTES), origin, problems)
    if not isinstance(value, dict):
        advice = "a manifest is `key: value` lines, with at least `source:` and `mpi:`"
        raise ManifestError([Problem(origin, "", advice)])
    return value


def parse(text: str, origin: Origin, problems: list[Problem]) -> Value:
    """Adds repeated keys to `problems`, and raises for text that is not YAML."""
    converter = _NodeConverter(origin, problems)
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        node = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        # YAML also ends a line at U+2028 and its like, and an error may lie past the last one.
        advice = _syntax_advice([*text.splitlines(), ""][line])
        raise converter.error_at(line, f"not valid YAML ({error.problem}); {advice}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position)
        raise converter.error_at(line, "a control character is not allowed; remove it") from error
    except RecursionError as error:
        raise converter.error_at(0, f"nested more than {MAX_DEPTH} deep; flatten it") from error
    return converter.convert(node, ()) if node else None


def _syntax_advice(line: str) -> str:
    if line.startswith("```"):
        return "remove the lines of backticks, which belong to Markdown"
    if "\t" in line:
        return "use spaces, not tabs"
    if "${" in line:
        return 'inside { } or [ ], put quotes around a variable: "${NAME}"'
    return "check the indentation, and put quotes around a value that holds : # { [ or ,"


class _NodeConverter:
    def __init__(self, origin: Origin, problems: list[Problem]) -> None:
        self._origin, self._problems = origin, problems
        self._values = self._characters = 0

    def _at(self, index: int) -> Origin:
        line = index + 1 if self._origin.line else None
        return Origin(self._origin.label, self._origin.folder, line)

    def error_at(self, index: int, message: str) -> ManifestError:
        return ManifestError([*self._problems, Problem(self._at(index), "", message)])

    def convert(self, node: yaml.Node, path: tuple[str, ...]) -> Value:
        self._values += 1
        if len(path) > MAX_DEPTH or self._values > MAX_VALUES:
            limits = f"more than {MAX_DEPTH} levels or {MAX_VALUES} values; check the aliases"
            raise self.error_at(node.start_mark.line, limits)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*path, str(i))) for i, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        if not node.style and node.value in ("", "null"):
            return None
        text = self._text(node)
        if not node.style and text[0] in "\u201c\u201d\u2018\u2019":
            advice = 'curly quotes would be part of the value; write straight ones (")'
            self._problems.append(Problem(text.origin, ".".join(path), advice))
        return text

    def _text(self, node: yaml.ScalarNode) -> Text:
        self._characters += len(node.value)
        if self._characters > MAX_BYTES:
            limit = f"the limit of {MAX_BYTES // 1024} KiB"
            message = f"the text exceeds {limit} once its aliases are expanded; use fewer of them"
            raise self.error_at(node.start_mark.line, message)
        return Text(node.value, self._at(node.start_mark.line))

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...]) -> Document:
        own: Document = {}
        merged: Document = {}
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            index = key_node.start_mark.line
            if not isinstance(key_node, yaml.ScalarNode):
                raise self.error_at(index, "a key must be plain text; put quotes around it")
            key = self._text(key_node)
            value = self.convert(value_node, (*path, key))
            if key_node.tag == "tag:yaml.org,2002:merge":
                for mapping in value if isinstance(value, list) else [value]:
                    if not isinstance(mapping, dict):
                        raise self.error_at(index, "<< takes an alias of a mapping")
                    merged = {**mapping, **merged}
            elif key in own:
                advice = f"repeats line {lines[key]}; keep one of them, or join them"
                self._problems.append(Problem(key.origin, ".".join((*path, key)), advice))
            else:
                own[key], lines[key] = value, index + 1
        return {**own, **{key: value for key, value in merged.items() if key not in own}}


def merge(base: Document, over: Document) -> Document:
    """Merges mappings and replaces other values. An empty value removes the inherited one."""
    result = dict(base)
    for key, value in over.items():
        inherited = result.pop(key, None)
        if isinstance(value, dict):
            result[key] = merge(inherited if isinstance(inherited, dict) else {}, value)
        elif value is not None:
            result[key] = value
    return result


def origin_of(value: Value, path: Sequence[str | int], default: Origin) -> Origin:
    """Where the value at `path` was written, or else its nearest parent."""
    origin = default
    for part in path:
        if isinstance(value, dict) and part in value:
            key = next(key for key in value if key == part)
            origin, value = key.origin, value[key]
        elif isinstance(value, list) and isinstance(part, int) and part < len(value):
            value = value[part]
            first = next(iter(value), None) if isinstance(value, dict) else value
            origin = first.origin if isinstance(first, Text) else origin
    return origin
