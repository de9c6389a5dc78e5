"""How a program says that this host has no GPU driver."""

from __future__ import annotations

import re

_NO_DRIVER = re.compile(
    r"lib(cuda|nvidia-ml)\.so[.\d]*(?=: cannot open|, needed by| => not found)"
    r"|gpu_init failed|/dev/kfd|hipErrorNoDevice"
    r"|(?i:no (CUDA|ROCm)-capable device|driver version is insufficient)"
)


def missing_driver(output: str) -> str | None:
    """The words in which a loader, linker, MPI or GPU runtime said so, if one did."""
    found = _NO_DRIVER.search(output)
    return found[0] if found else None
