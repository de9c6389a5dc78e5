"""Imports torch and prints, as one marked line of JSON, what was really loaded."""

from __future__ import annotations

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any


def loaded_libraries() -> list[str]:
    lines = Path("/proc/self/maps").read_text().splitlines()
    return sorted({line[line.index("/") :] for line in lines if "/" in line and ".so" in line})


def backend_status() -> dict[str, Any]:
    """The wheel's hook imports its package when Python starts. The first wheels had no status."""
    status = getattr(sys.modules.get("torch_mpi_backend"), "status", dict)
    return dict(status())


def describe() -> dict[str, Any]:
    import torch
    import torch.distributed as dist

    has_gpu_code = bool(torch.version.cuda or torch.version.hip)
    has_mpi = dist.is_available() and dist.is_mpi_available()
    if importlib.util.find_spec("numpy"):
        # A NumPy of another ABI only warns on import, and fails here.
        torch.from_numpy(importlib.import_module("numpy").zeros(1))
    return {
        "file": torch.__file__,
        "version": str(torch.__version__),
        "mpi": has_mpi,
        "backend": backend_status(),
        "cuda": torch.version.cuda,
        "hip": torch.version.hip,
        "arch_flags": (torch._C._cuda_getArchFlags() or "").split() if has_gpu_code else [],
        "libraries": loaded_libraries(),
    }


def main() -> None:
    import torch

    gpus = getattr(torch, "accelerator", torch.cuda).device_count()
    facts = {**describe(), "gpus": gpus}
    print("BUILDKIT", json.dumps(facts), flush=True)


if __name__ == "__main__":
    main()
