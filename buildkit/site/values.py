"""The types of manifest values. Each converts text, and its error says what to write instead."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator

from buildkit.site.archs import parse_archs
from buildkit.site.document import Text
from buildkit.site.variables import NAME, UNEXPANDED

T = TypeVar("T")

WALL_TIME = r"(\d+-)?\d+(:\d\d){0,2}"
MODULE_VERBS = {"load": "load", "add": "load", "unload": "unload", "rm": "unload"} | {
    verb: verb for verb in ("swap", "switch", "use", "unuse", "purge", "reset")
}


def _on_text(convert: Callable[[str], object]) -> BeforeValidator:
    """Converts text, and leaves a list or mapping for the model to refuse."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def matching(pattern: str, advice: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, UNEXPANDED.sub("x", value)):
            raise ValueError(f"`{value}` is not valid; write {advice}")
        return value

    return AfterValidator(check)


def _path(text: str) -> str:
    """An absolute path. A relative one starts at the file that it was written in."""
    if not isinstance(text, Text):
        return text  # From a lock file: absolute already.
    if bare := re.search(rf"\$({NAME})", text):  # It was escaped, or came from another variable.
        raise ValueError(f"a path cannot hold {bare[0]}; for the variable, write ${{{bare[1]}}}")
    if not text.strip():
        raise ValueError("is empty; write a path, or leave the key out")
    if UNEXPANDED.match(text):
        return text.rstrip("/")
    return os.path.normpath(text.origin.folder / os.path.expanduser(text))  # noqa: PTH111


def _program(text: str) -> str:
    if not text or text.startswith("-"):
        raise ValueError(f"`{text}` is not a program; write its name or its path")
    return _path(text) if "/" in text or "$" in text else text


def _location(text: str) -> str:
    if text.startswith("-") or re.match(r"\w+::", text):
        raise ValueError(f"`{text}` is not an address; write a URL or a path")
    is_remote = re.match(r"[\w+]+://|[\w.@-]+:", text)
    return text if is_remote else _path(text)


def _series(text: str) -> str:
    """A path if one exists beside the manifest; otherwise the name of a shipped series."""
    path = _path(text)
    is_path = "/" in text.rstrip("/") or text.endswith((".patch", ".diff"))
    holds_patches = any(Path(path).glob("*.patch")) or any(Path(path).glob("*.diff"))
    return path if is_path or holds_patches else text.rstrip("/")


def _module_command(text: str) -> str:
    """`gcc cuda` and `module load gcc cuda` both give `load gcc cuda`."""
    words = shlex.split(text)
    if words[:1] in (["module"], ["ml"]):
        del words[0]
    verb = MODULE_VERBS[words.pop(0)] if words and words[0] in MODULE_VERBS else "load"
    if any(word.startswith("-") for word in words) or bool(words) == (verb in ("purge", "reset")):
        raise ValueError(
            f"`{text}` is not a module command; write NAME, unload NAME, swap OLD NEW, "
            "use FOLDER, purge or reset"
        )
    if verb in ("use", "unuse") and isinstance(text, Text):
        words = [_path(Text(word, text.origin)) for word in words]
    return shlex.join([verb, *words])


def _archs(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("write a list such as [8.0, 9.0] or [gfx90a]")
    return tuple(dict.fromkeys(arch for item in items for arch in parse_archs(str(item))))


def _count(value: object, also: str = "") -> int:
    if not re.fullmatch(r"[0-9]{1,9}", str(value)) or int(str(value)) < 1:
        raise ValueError(f"`{value}` is not valid; write a whole number of 1 or more{also}")
    return int(str(value))


def _jobs(value: object) -> object:
    return "auto" if str(value).lower() == "auto" else _count(value, ", or auto")


def _torch(text: str) -> str:
    if text.endswith(".whl"):
        return text if re.match(r"https?://", text) else _path(text)
    if not re.fullmatch(r"installed|\d+(\.\d+)+(\+[\w.]+)?", text):
        raise ValueError(
            f"`{text}` is not valid; write a version, a wheel's path or URL, or installed"
        )
    return text


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"`{text}` is not a pip requirement; write one like numpy<2") from None
    return text


def wall_seconds(time: str) -> int:
    """Reads a time as Slurm does: minutes, M:S or H:M:S, and after `DAYS-` H, H:M or H:M:S."""
    days, dash, clock = time.rpartition("-")
    numbers = [int(number) for number in clock.split(":")]
    units = (3600, 60, 1) if dash or len(numbers) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(n * unit for n, unit in zip(numbers, units, strict=False))


AnyCase = _on_text(str.lower)
Many = Annotated[tuple[T, ...], _on_text(lambda text: [text])]
PathText = Annotated[str, _on_text(_path)]
Program = Annotated[str, _on_text(_program)]
Location = Annotated[str, _on_text(_location)]
Series = Annotated[str, _on_text(_series)]
ModuleCommand = Annotated[str, _on_text(_module_command)]
Archs = Annotated[tuple[str, ...], BeforeValidator(_archs)]
Count = Annotated[int, BeforeValidator(lambda value: _count(value))]
Jobs = Annotated[int | Literal["auto"], BeforeValidator(_jobs)]
TorchChoice = Annotated[str, _on_text(_torch)]
PipRequirement = Annotated[str, AfterValidator(_requirement)]
VariableName = Annotated[str, matching(NAME, "a variable name: letters, digits and _")]
Word = Annotated[str, matching(r"\w[\w.+:,=@/-]*", "one word that does not start with -")]
Ref = Annotated[str, matching(r"(?!.*\.\.)\w[\w./+@-]*", "a branch, a tag or a commit")]
Sha256 = Annotated[str, AnyCase, matching(r"[0-9a-f]{64}", "the 64 digits that sha256sum prints")]
WallTime = Annotated[str, matching(f"{WALL_TIME}|x", "a time such as 4:00:00")]
