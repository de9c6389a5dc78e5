"""One rank of the smoke test. Usage: run.py allreduce cpu|gpu [LIBMPI cuda|rocm].

It prints what it saw as marked lines of JSON. The tool, not the rank, gives the verdict.
"""

from __future__ import annotations

import faulthandler
import socket
import sys
import time
from typing import Any

import torch
import torch.distributed as dist

from .accelerator import STREAMS, backend_status, call_while_busy, gpus, select_gpu, vendor_module
from .ask_mpi import gpu_support
from .ranks import report

SIZES = (8, 64 * 1024 * 1024)
LATE_SIZE = 1024 * 1024


def addend_and_sum(size: int, device: Any) -> tuple[Any, Any]:
    """The values are small integers, so that sums are exact, and vary by position and rank."""
    pattern = (torch.arange(size // 4, device=device) % 8191 + 1).float()
    ranks = dist.get_world_size()
    return pattern * (dist.get_rank() + 1), pattern * (ranks * (ranks + 1) // 2)


def check_sum(size: int, device: Any) -> dict[str, Any]:
    tensor, wanted = addend_and_sum(size, device)
    wait = (lambda: None) if device == "cpu" else gpus.synchronize
    wait()
    dist.barrier()
    started = time.perf_counter()
    dist.all_reduce(tensor)
    wait()
    seconds = time.perf_counter() - started
    return {"bytes": size, "exact": bool(torch.equal(tensor, wanted)), "seconds": seconds}


def check_late_sum(stream: str, device: Any) -> dict[str, Any]:
    tensor, wanted = addend_and_sum(LATE_SIZE, device)
    call_while_busy(lambda: dist.all_reduce(tensor), [tensor], stream)
    return {"stream": stream, "exact": bool(torch.equal(tensor, wanted))}


def try_features(device: Any) -> None:
    """What FSDP and mixed precision need, and PyTorch's own MPI backend lacks."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    total = ranks * (ranks + 1) / 2
    for feature, dtype, reduction, wanted in (
        ("AVG", torch.float32, dist.ReduceOp.AVG, total / ranks),
        ("bfloat16", torch.bfloat16, dist.ReduceOp.SUM, total),
    ):
        tensor = torch.full((8,), rank + 1, dtype=dtype, device=device)
        dist.barrier()  # No rank may crash in this before all have reported the rest.
        report(trying=feature)
        try:
            dist.all_reduce(tensor, reduction)
            works = tensor.tolist() == [wanted] * 8
        except Exception:
            works = False
        report(works=works and feature)


def main(device_kind: str, *mpi_query: str) -> None:
    host, device, gpu, aware = socket.gethostname(), "cpu", None, None
    if device_kind == "gpu":
        if not gpus.is_available():
            report(host=host, no_gpu=True)
            return
        device = select_gpu()
        gpu = str(getattr(vendor_module().get_device_properties(device), "uuid", device))
    dist.init_process_group(backend="mpi")
    if gpu:
        aware = gpu_support(*mpi_query) if mpi_query else None
        report(host=host, gpu_aware=aware)
        # If the ranks crash after this, the cause is GPU memory and not the MPI as a whole.
        report(host=host, gpu_aware=aware, host_sum=check_sum(SIZES[0], "cpu")["exact"])
        faulthandler.enable()  # Not every launcher names the signal that ended a rank.
    sums = [check_sum(size, device) for size in SIZES]
    late = [check_late_sum(stream, device) for stream in STREAMS if gpu]
    status = backend_status()
    report(
        host=host,
        rank=dist.get_rank(),
        ranks=dist.get_world_size(),
        device=str(device).partition(":")[0],
        gpu=gpu,
        gpu_aware=aware,
        sums=sums,
        late=late,
        host_copies=status.get("host_copies", 0),
    )
    if status.get("backend") == "source":
        try_features(device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
