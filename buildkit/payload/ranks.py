"""What all programs on ranks share: selecting a GPU, and reporting results to buildkit."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from .node.identity import LOCAL_RANK_VARIABLES


def report(**facts: Any) -> None:
    # One write, so that two ranks' lines cannot mix.
    os.write(1, f"\nBUILDKIT {json.dumps(facts)}\n".encode())


def marked_lines(output: str) -> list[dict[str, Any]]:
    """Reads back what `report` printed, even if the launcher put a prefix on each line."""
    return [json.loads(found) for found in re.findall(r"BUILDKIT (\{.*\})\r?$", output, re.M)]


def select_gpu() -> int:
    """Makes this rank's GPU the current one. A GPU-aware MPI binds to that when it starts."""
    import torch

    names = ("BUILDKIT_LOCAL_RANK", *LOCAL_RANK_VARIABLES)  # The first is from `launch`.
    local = next((os.environ[name] for name in names if name in os.environ), 0)
    index: int = int(local) % torch.cuda.device_count()
    torch.cuda.set_device(index)
    return index
