"""How each vendor's GPU architectures may be written in a manifest."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from buildkit.site.variables import UNEXPANDED


@dataclass(frozen=True)
class ArchSyntax:
    example: str
    #: What each architecture begins with, even a misspelt one.
    prefix: str
    #: Gives the standard spelling of a lower-case word, or None if it is no architecture.
    parse: Callable[[str], str | None]


def _parse_cuda(word: str) -> str | None:
    match = re.fullmatch(r"(?:sm_?|compute_?)?(\d{1,2})\.?(\d)([af]?)(\+ptx)?", word)
    if not match or int(match[1]) < 3:
        return None
    return f"{match[1]}.{match[2]}{match[3]}{'+PTX' if match[4] else ''}"


def _parse_rocm(word: str) -> str | None:
    pattern = r"gfx(?:\d{1,2}\d[0-9a-f]|\d+(?:-\d)?-generic)(?::(?:xnack|sramecc)[+-])*"
    return word if re.fullmatch(pattern, word) else None


#: By vendor. CUDA's architectures have no prefix, so it comes last.
ARCH_SYNTAX = {
    "rocm": ArchSyntax("gfx90a", "gfx", _parse_rocm),
    "cuda": ArchSyntax("9.0", "", _parse_cuda),
}


def parse_archs(text: str) -> list[str]:
    """`sm_80, 90a` gives `8.0` and `9.0a`. Raises ValueError, with advice, for anything else."""
    return [_parse_arch(word) for word in re.split(r"[;,\s]+", text.strip()) if word]


def _parse_arch(word: str) -> str:
    if UNEXPANDED.fullmatch(word):
        return word
    if arch := ARCH_SYNTAX[vendor_of(word)].parse(word.lower()):
        return arch
    raise ValueError(
        f"`{word}` is not a GPU architecture; write a compute capability such as 9.0, sm_90, "
        "9.0a or 8.6+PTX, or an AMD target such as gfx90a"
    )


def vendor_of(archs: str) -> str:
    """The vendor of an architecture, or of a list of them that has not been parsed yet."""
    return next(name for name, syntax in ARCH_SYNTAX.items() if syntax.prefix in archs.lower())
