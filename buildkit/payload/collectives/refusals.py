"""Tells a backend's refusal of a case that it never supported from an error in one that it does."""

from __future__ import annotations

import re

#: PyTorch's words for an operation that a backend lacks, and our backend's for any refusal.
#: A refused GPU tensor is not among them: on a GPU site, that is a broken build.
_REFUSAL = re.compile(
    r"(ProcessGroup(MPI|Gloo|NCCL)|Backend \w+?) ?does not support \w"
    r"|no support for \w+ in \w+ process group"
    r"|\w+ is currently not supported with (MPI|Gloo|NCCL)"
    r"|The MPI backend does not support "
)
#: PyTorch's own MPI backend looks a dtype up in a std::map, which lacks these.
_NOT_IN_THE_MAP = ("float16", "bfloat16", "bool")


def classify(error: Exception, dtype: str) -> tuple[str, str]:
    """`unsupported` or `failed`, and the error's first line."""
    text = f"{type(error).__name__}: {error}"
    is_known = _REFUSAL.search(text) or (dtype in _NOT_IN_THE_MAP and "map::at" in text)
    return "unsupported" if is_known else "failed", text.splitlines()[0][:300]
