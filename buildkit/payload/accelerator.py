"""A rank's GPU, through `torch.accelerator`, or through `torch.cuda` before torch 2.6."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .node.identity import LOCAL_RANK_VARIABLES

#: About 10 ms, which is far longer than a rank needs to get from Python into the MPI.
_DELAY_CYCLES = 20_000_000
STREAMS = ("the default stream", "another stream")

gpus: Any = getattr(torch, "accelerator", torch.cuda)


def vendor_module() -> Any:
    """`torch.cuda` or its counterpart, for what `torch.accelerator` lacks."""
    return gpus if gpus is torch.cuda else getattr(torch, gpus.current_accelerator().type)


def select_gpu() -> Any:
    """Makes this rank's GPU the current one. A GPU-aware MPI binds to that when it starts."""
    names = ("BUILDKIT_LOCAL_RANK", *LOCAL_RANK_VARIABLES)  # The first is from `launch`.
    local = next((os.environ[name] for name in names if name in os.environ), 0)
    index = int(local) % gpus.device_count()
    vendor_module().set_device(index)
    return gpus.current_stream().device


def backend_status() -> dict[str, Any]:
    """Empty for a build that has neither buildkit's backend nor its guard."""
    try:
        from torch_mpi_backend import status
    except ImportError:
        return {}
    return dict(status())


def call_while_busy(call: Callable[[], object], buffers: Sequence[Any], stream: str) -> None:
    """Calls as training does: the GPU is still writing `buffers`, and then reuses them at once.

    They end with the values that the first kernel after the call saw. `stream` is one of STREAMS.
    """
    copies = [buffer.clone() for buffer in buffers]
    for buffer in buffers:
        buffer.zero_()
    gpus.synchronize()
    dist.barrier()
    vendor, default = vendor_module(), gpus.current_stream()
    try:
        if stream != STREAMS[0]:
            vendor._sleep(2 * _DELAY_CYCLES)  # Delays any copy that the backend queues there.
            gpus.set_stream(vendor.Stream())
        vendor._sleep(_DELAY_CYCLES)
        for buffer, copy in zip(buffers, copies):
            buffer.copy_(copy)
        call()
        for buffer, copy in zip(buffers, copies):
            copy.copy_(buffer)
            buffer.zero_()
    finally:
        gpus.synchronize()
        gpus.set_stream(default)
    for buffer, copy in zip(buffers, copies):
        buffer.copy_(copy)
