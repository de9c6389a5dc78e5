"""Clean one line: to show it, and to match it without the names that people choose."""

from __future__ import annotations

import re

MAX_CHARACTERS = 500

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|(?:[A-Z][a-z]{2} ){1,2} ?\d\d? )"
_PREFIXES = (
    r"\[[\w@.-]+,\d+\] ?<std(?:out|err|diag)>:",  # Open MPI's --tag-output
    r"\[(?:rank ?|default)\d+\]:?",  # PyTorch and torchrun
    r"\[\d+\]:?(?= )",  # Hydra's -prepend-rank
    r" *\d+:(?= |$)",  # srun --label
    r"[a-z][\w.-]*\d[\w.-]* \d+:(?= )",  # PALS's --label
    r"[a-z]+-?\d[\w-]*:(?= )(?<!cc1plus:)(?<!cc1:)(?<!python3:)(?<!collect2:)",  # pdsh
    rf"\[{_DATE}?{_TIME}(?: \d{{4}})?\]:?",
    rf"{_DATE}?{_TIME}(?: \d{{4}})?:?",
    r"\[ *\d+\.\d{3,}\]",  # UCX and the kernel
    r"\[[\w.-]+: ?\d+(?::\d+){0,2}\]",  # host and process
    r"#\d+ \d+\.\d+",  # docker build
    r"\(\w+ pid=\d+(?:, ip=[\d.]+)?\)",  # Ray
)
_PREFIX = re.compile(f"(?:(?:{'|'.join(_PREFIXES)}) ?)+")
_PUNCTUATION = {"\xa0": b" ", "\u2018": b"'", "\u2019": b"'", "\u201c": b'"', "\u201d": b'"'}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\ufeff]")
_IN_A_PATH = r"[^\s'\"`=:;,()\[\]<>|]"
_NAMES = (
    rf"(?<!{_IN_A_PATH})(?!\d+/\d){_IN_A_PATH}*(?=/)",  # the folders of a path
    r"(?<![\w.-])[\w.-]+(?=\.(?:py|sh|log|txt|out|err|ya?ml|json|csv|pth?|cpp|cc|cu|o)\b)",
    r"(?<=\[)[\w.-]+(?=: ?\d+[:\]])|(?<=@)[\w.-]+(?=\])",  # [host:pid], [mpiexec@host]
    r"^\[?[\w.-]+@[\w.-]+(?=[ :])",  # a prompt
    r"(?<=error: )[\w.-]+(?=: task)|(?<=\bon node )[a-z][\w.-]*",
)
_NAME = re.compile("|".join(_NAMES).encode())


def without_names(line: bytes) -> bytes:
    """Folders, users' files, hosts and users can be called anything, so they are no evidence."""
    return _NAME.sub(b"x", line)


def plain_punctuation(data: bytes) -> bytes:
    """GCC curls its quotes, and mail and web pages also make spaces unbreakable."""
    if not data.isascii():
        for fancy, plain in _PUNCTUATION.items():
            data = data.replace(fancy.encode(), plain)
    return data


def clean(line: bytes) -> str:
    """The message in a line, as text that is safe to print on a terminal."""
    text = _CONTROL.sub("", line[: 4 * MAX_CHARACTERS].decode(errors="replace"))
    if prefix := _PREFIX.match(text):
        text = text[prefix.end() :]
    text = text.rstrip()
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 3] + "..."
