"""Reads what a build system wrote down: each object's headers, and the words of its commands."""

from __future__ import annotations

import array
import os
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_DEPS_HEADER = b"# ninjadeps\n"
_IS_DEPS_RECORD = 1 << 31
#: In build.ninja, `$ ` and `$:` are a space and a colon in a file's name.
_STATEMENT = re.compile(r"build ((?:[^:$]|\$.)*): (\S+)(.*)")
_NINJA_WORD = re.compile(r"(?:[^\s$]|\$.)+")
_FLAG_LINES = ("  INCLUDES =", "  FLAGS =", "  LINK_FLAGS =", "  LINK_LIBRARIES =", "  LINK_PATH =")
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+""")


@dataclass
class Reads:
    """Which files each object was compiled from. All paths are absolute."""

    paths: list[str] = field(default_factory=list)
    #: By object, the indexes in `paths`. Real PyTorch has millions of these pairs.
    objects: dict[str, Sequence[int]] = field(default_factory=dict)

    @property
    def files(self) -> set[str]:
        return {self.paths[index] for index in set().union(*self.objects.values())}

    def objects_reading(self, files: set[str]) -> list[str]:
        indexes = {index for index, path in enumerate(self.paths) if path in files}
        return [name for name, read in self.objects.items() if not indexes.isdisjoint(read)]


def read_ninja_deps(folder: Path) -> Reads:
    """`ninja -t deps` prints hundreds of megabytes for PyTorch, so this reads the log itself."""
    log, reads, base = folder / ".ninja_deps", Reads(), folder.resolve()
    data = log.read_bytes() if log.is_file() else b""
    if not data.startswith(_DEPS_HEADER):
        return reads
    position = len(_DEPS_HEADER) + 4
    # A record starts with the object and its time, which has two words from version 4 on.
    first_input = 2 if data[position - 4] == 3 else 3
    while position + 4 <= len(data):
        (head,) = struct.unpack_from("I", data, position)
        start, position = position + 4, position + 4 + (head & ~_IS_DEPS_RECORD)
        if position > len(data):  # ninja was killed while it wrote this record.
            break
        if head & _IS_DEPS_RECORD:
            words = array.array("i", data[start:position])
            reads.objects[reads.paths[words[0]]] = words[first_input:]
        else:
            name = os.fsdecode(data[start : position - 4].rstrip(b"\0"))
            reads.paths.append(os.path.normpath(f"{base}/{name}" if name[:1] != "/" else name))
    return reads


def read_ninja_log(path: Path) -> dict[str, float]:
    """Returns how many seconds each output last took. A missing log gives an empty result."""
    text = path.read_text(errors="replace") if path.is_file() else ""
    entries = re.findall(r"^(\d+)\t(\d+)\t\d+\t(.+)\t\w+$", text, re.MULTILINE)
    return {output: (int(end) - int(start)) / 1000 for start, end, output in entries}


def add_find_hip_deps(reads: Reads, objects: Iterable[str]) -> None:
    """FindHIP compiles through custom commands, and lists each one's headers beside its object."""
    indexes = {path: index for index, path in enumerate(reads.paths)}
    for name in objects:
        if (listing := Path(f"{name}.depend")).is_file():
            paths = [os.path.normpath(p) for p in re.findall(r'"(/[^"]+)"', listing.read_text())]
            for path in set(paths) - indexes.keys():
                indexes[path] = len(reads.paths)
                reads.paths.append(path)
            reads.objects[name] = [indexes[path] for path in paths]


def read_make_deps(files: Iterable[Path], base: Path) -> set[str]:
    """The prerequisites in rules that `cc -MD` wrote, when it ran in `base`."""
    text = "\n".join(os.fsdecode(file.read_bytes()) for file in files).replace("\\\n", " ")
    words = set(re.findall(r"(?:\\[ #]|\S)+", text))
    names = (re.sub(r"\\([ #])", r"\1", word) for word in words if not word.endswith(":"))
    return {os.path.normpath(base / name.replace("$$", "$")) for name in names}


def shell_words(line: str) -> list[str]:
    """shlex would take seconds over the megabytes of flags that PyTorch has."""
    return [word.replace('"', "").replace("'", "") for word in _SHELL_WORD.findall(line)]


@dataclass(frozen=True)
class NinjaFile:
    """What CMake wrote in build.ninja."""

    #: The rule that makes each output, by the output's absolute path.
    outputs: dict[str, str]
    #: Each different list of compiler or linker flags.
    flags: list[list[str]]
    #: The files that CMake read while it configured.
    cmake_inputs: list[str]

    @classmethod
    def read(cls, folder: Path) -> NinjaFile:
        base, flags = folder.resolve(), set()
        outputs: dict[str, str] = {}
        cmake_inputs: list[str] = []

        def paths(text: str) -> Iterator[str]:
            words = (w for w in _NINJA_WORD.findall(text) if w[0] != "|" and w[:2] != "${")
            return (os.path.normpath(base / _unescaped(word)) for word in words)

        with (folder / "build.ninja").open(encoding="utf-8", errors="surrogateescape") as lines:
            for line in lines:
                if line.startswith(_FLAG_LINES):
                    flags.add(line)
                elif (found := _STATEMENT.match(line)) and found[2] != "phony":
                    outputs |= dict.fromkeys(paths(found[1]), found[2])
                    cmake_inputs += paths(found[3]) if found[2] == "RERUN_CMAKE" else ()
        return cls(outputs, [shell_words(_unescaped(line)) for line in flags], cmake_inputs)


def _unescaped(text: str) -> str:
    return re.sub(r"\$([ :$])", r"\1", text)
