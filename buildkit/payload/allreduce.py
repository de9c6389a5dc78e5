"""One rank of the smoke test. Usage: run.py allreduce cpu|gpu [LIBMPI cuda|rocm].

It prints what it saw as one marked line of JSON. The tool, not the rank, gives the verdict.
"""

from __future__ import annotations

import socket
import sys
import time
from typing import Any

import torch
import torch.distributed as dist

from .ask_mpi import gpu_support
from .ranks import report, select_gpu

SIZES = (8, 64 * 1024 * 1024)


def check_sum(size: int, rank: int, ranks: int, device: str) -> dict[str, Any]:
    """The values are small integers, so that sums are exact, and vary by position and rank."""
    pattern = (torch.arange(size // 4, device=device) % 8191 + 1).float()
    tensor = pattern * (rank + 1)
    if device != "cpu":
        torch.cuda.synchronize()
    dist.barrier()
    started = time.perf_counter()
    dist.all_reduce(tensor)
    seconds = time.perf_counter() - started
    exact = torch.equal(tensor, pattern * (ranks * (ranks + 1) // 2))
    return {"bytes": size, "exact": bool(exact), "seconds": seconds, "device": tensor.device.type}


def main(device_kind: str, *mpi_query: str) -> None:
    device, gpu = "cpu", None
    if device_kind == "gpu":
        if not torch.cuda.is_available():
            report(host=socket.gethostname(), no_gpu=True)
            return
        index = select_gpu()
        device = f"cuda:{index}"
        gpu = str(getattr(torch.cuda.get_device_properties(index), "uuid", index))
    dist.init_process_group(backend="mpi")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    host = socket.gethostname()
    aware = gpu_support(*mpi_query) if mpi_query else None
    if aware == "no":  # Reported before the sums, which such an MPI may crash in.
        report(host=host, gpu_aware=aware)
    sums = [check_sum(size, rank, ranks, device) for size in SIZES]
    report(host=host, rank=rank, ranks=ranks, gpu=gpu, gpu_aware=aware, sums=sums)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
