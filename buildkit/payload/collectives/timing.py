"""One rank of `bench`.

Usage: run.py collectives.timing BACKEND cpu|gpu LARGEST_BYTES JOB_BYTES OPERATION...

Rank 0 reports each operation and size, with the time of each repeat on the slowest rank.
"""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ..accelerator import backend_status, gpus, vendor_module
from ..ranks import report
from .operations import OPERATIONS, World, start
from .refusals import classify

#: For these, as in nccl-tests, a size is that of all ranks' parts together.
SPLIT_AMONG_RANKS = ("scatter", "gather", "allgather", "reduce_scatter", "all_to_all")
#: The buffers, the expected result and the backend's copies, in multiples of the size.
MEMORY_FACTOR = 8
REPEATS = 7
SECONDS_PER_REPEAT = 0.02


def reduce_over_ranks(values: list[float], reduction: Any, device: Any) -> list[float]:
    tensor = torch.tensor(values, dtype=torch.float64, device=device)
    dist.all_reduce(tensor, reduction)
    return list(tensor.tolist())


def free_bytes(device: Any, job_bytes: int) -> float:
    """`job_bytes` is what the job may use of a host, which can be far less than is free."""
    if device.type != "cpu":
        return float(vendor_module().mem_get_info(device)[0])
    available = re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())
    host_bytes = min(int(available[1] if available else 0) * 1024, job_bytes)
    return host_bytes / int(os.environ["LOCAL_WORLD_SIZE"])


def seconds_per_call(call: Callable[[], object], calls: int, device: Any) -> float:
    dist.barrier()
    started = time.perf_counter()
    for _ in range(calls):
        call()
    if device.type != "cpu":
        gpus.synchronize()
    seconds = (time.perf_counter() - started) / calls
    return reduce_over_ranks([seconds], dist.ReduceOp.MAX, device)[0]


def measure(operation: str, world: World, count: int) -> dict[str, Any]:
    try:
        call, check = OPERATIONS[operation](world, count)
        call()
        is_right = check()
    except Exception as error:
        status, detail = classify(error, "float32")
        return {"status": status, "detail": detail}
    if not reduce_over_ranks([is_right], dist.ReduceOp.MIN, world.device)[0]:
        return {"status": "wrong"}
    warm_up = seconds_per_call(call, 2, world.device)
    calls = max(1, min(1000, int(SECONDS_PER_REPEAT / warm_up)))
    seconds = [seconds_per_call(call, calls, world.device) for _ in range(REPEATS)]
    detail = "the backend copied through host memory" if backend_status().get("host_copies") else ""
    return {"status": "ok", "seconds": seconds, "detail": detail}


def main(
    backend: str, device_kind: str, largest: int, job_bytes: int, operations: list[str]
) -> None:
    if device_kind == "gpu" and not gpus.is_available():
        report(sees_no_gpu=True)
        return
    device = start(backend, device_kind == "gpu")
    world = World(dist.get_rank(), dist.get_world_size(), torch.float32, device)
    room = reduce_over_ranks(
        [free_bytes(device, job_bytes) / MEMORY_FACTOR], dist.ReduceOp.MIN, device
    )[0]
    sizes = [8**power for power in range(1, 11) if 8**power <= min(largest, room)]
    for operation in operations:
        parts = world.size if operation in SPLIT_AMONG_RANKS else 1
        counts = dict.fromkeys(max(1, size // 4 // parts) for size in sizes)
        for count in [0] if operation == "barrier" else counts:
            result = measure(operation, world, count)
            if world.rank == 0:
                report(operation=operation, bytes=4 * count * parts, ranks=world.size, **result)
            if result["status"] in ("unsupported", "failed"):
                break
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])
