"""The draft of a manifest with its comments, and how it is saved."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from buildkit import shipped
from buildkit.errors import InputError
from buildkit.site.archs import ARCH_SYNTAX
from buildkit.site.document import Origin, Problem, parse
from buildkit.site.manifest import Manifest
from buildkit.site.model import SCHEMA, Site
from buildkit.site.validation import walk_keys
from buildkit.site.variables import escape

FILL_IN = "FILL IN"
FORK = {"git": "https://github.com/OSU-Nowlab/pytorch", "ref": "hidl-2.0"}
UPSTREAM = {"git": "https://github.com/pytorch/pytorch", "ref": "v2.8.0"}
Entry = str | list[str] | dict[str, str] | None
_PLAIN = re.compile(r"(?!null$)[\w/^][\w./+=^@ -]*(?<! )")


@dataclass(frozen=True)
class Remark:
    """What became of a line of an imported script."""

    line: int
    kind: Literal["corrected", "not understood", "not used"]
    text: str
    reason: str


@dataclass
class Draft:
    heading: str
    #: By dotted key. None shows a key that has no value yet, as a comment.
    values: dict[str, Entry] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    #: What the user must still supply, by key.
    gaps: dict[str, str] = field(default_factory=dict)
    remarks: list[Remark] = field(default_factory=list)

    def put(self, key: str, value: Entry, comment: str = "") -> None:
        self.values[key], self.comments[key] = value, comment
        self.gaps.pop(key, None)
        self.comments.pop(key.rpartition(".")[0], None)  # It was about the empty section.

    def leave_open(self, key: str, placeholder: Entry, advice: str) -> None:
        self.put(key, placeholder, f"{FILL_IN}: {advice}")
        self.gaps[key] = advice

    def leave_archs_open(self, vendor: str) -> None:
        example = ARCH_SYNTAX[vendor].example
        self.leave_open("gpu.archs", ["${GPU_ARCHS}"], f"the compute nodes' GPU, such as {example}")

    def put_source(self, source: Mapping[str, str], comment: str) -> None:
        self.put("source.git", source["git"])
        self.put("source.ref", source["ref"], comment)

    def text(self) -> str:
        order = {key: index for index, (key, _) in enumerate(walk_keys())}
        nested: dict[str, Any] = {}
        for key in sorted(self.values, key=lambda key: order.get(key, len(order))):
            *parents, last = key.split(".")
            section = nested
            for parent in parents:
                section = section.setdefault(parent, {})
            value = self.values[key]
            section[last] = dict(value) if isinstance(value, dict) else value
        heading = " ".join(self.heading.split())
        return "\n".join([f"# {heading}", f"schema: {SCHEMA}", *self._lines(nested, ""), ""])

    def _lines(self, section: Mapping[str, Any], prefix: str) -> Iterator[str]:
        indent = "  " * prefix.count(".")
        for name, value in section.items():
            comment = " ".join(self.comments.get(prefix + name, "").split())
            ending = f"  # {comment}" if comment else ""
            if value is None:
                yield f"{indent}# {name}:{ending}"
            elif isinstance(value, dict) and value:
                # An empty key would remove what `extends` brings.
                is_empty = _is_empty(value)
                if is_empty and self.values.get(prefix + name) == {}:
                    yield f"{indent}{name}: {{}}{ending}"
                else:
                    yield f"{indent}{'# ' * is_empty}{name}:{ending}"
                yield from self._lines(value, f"{prefix}{name}.")
            else:
                yield f"{indent}{name}: {_flow(value)}{ending}"

    def site(self) -> Site:
        """The draft as the tool will read it. Raises ManifestError if it would not."""
        problems: list[Problem] = []
        document = parse(self.text(), Origin("manifest", Path.cwd(), 1), problems)
        assert isinstance(document, dict)
        return Manifest("draft", Path("manifest"), document).resolve({}, problems)[0]


def _is_empty(value: object) -> bool:
    if isinstance(value, dict) and value:
        return all(map(_is_empty, value.values()))
    return value is None


def _flow(value: str | list[str] | dict[str, str]) -> str:
    if isinstance(value, dict):
        return "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return (
        value
        if _PLAIN.fullmatch(value)
        else json.dumps(value, ensure_ascii=not value.isprintable())
    )


def literal(text: str) -> str:
    """Escapes a value, so that the manifest does not expand variables in it."""
    return escape(text)


def save_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        is_taken = path.is_symlink() or path.exists()
        raise InputError(
            f"{path} exists already." if is_taken else f"Cannot write {path}: {error.strerror}.",
            fix="Choose another with --name or --output, or print it with --output -.",
        ) from error


def default_name(extends: str, script: str) -> str:
    """The name of the extended site, else of the script, else of this host."""
    origin = Path(extends or script or socket.gethostname().partition(".")[0])
    name = re.sub(r"[^\w-]+", "-", origin.stem).strip("-") or "site"
    # Only a manifest that extends a shipped one should hide it.
    hides = not extends and (shipped.SITES / f"{name}.yaml").exists()
    return f"my-{name}" if hides else name
