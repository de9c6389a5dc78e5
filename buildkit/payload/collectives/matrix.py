"""One rank of `smoke --full`. Usage: run.py collectives.matrix SECONDS OPERATION/DTYPE/DEVICE...

It reports each cell as it ends. A cell that takes longer than SECONDS ends the process.
"""

from __future__ import annotations

import faulthandler
import sys
from dataclasses import replace

import torch
import torch.distributed as dist

from ..accelerator import STREAMS, call_while_busy, gpus
from ..ranks import report
from .operations import OPERATIONS, World, start
from .refusals import classify

#: Elements per rank. The number is odd, and above the size that MPIs send eagerly.
COUNT = 20_001


def check_cell(operation: str, world: World) -> tuple[str, str]:
    """On a GPU, the operation runs on an idle device, and then on each stream while it is busy."""
    on_gpu, faults = world.device != "cpu", []
    for stream in ("", *(STREAMS if on_gpu and operation != "barrier" else ())):
        buffers: list[torch.Tensor] = []
        call, check = OPERATIONS[operation](replace(world, buffers=buffers), COUNT)
        if stream:
            call_while_busy(call, buffers, stream)
        else:
            if on_gpu:
                gpus.synchronize()
            call()
        if not check():  # Every rank goes on, because the others may have the right values.
            faults.append(stream and f"only while the GPU is still busy on {stream}")
    return ("wrong", faults[0]) if faults else ("ok", "")


def main(seconds: float, cells: list[str]) -> None:
    has_gpu = gpus.is_available() and any(cell.endswith("/gpu") for cell in cells)
    gpu = start("mpi", has_gpu)
    rank, size = dist.get_rank(), dist.get_world_size()
    report(rank=rank, ranks=size)
    for cell in cells:
        operation, dtype, device = cell.split("/")
        if device == "gpu" and not has_gpu:
            report(rank=rank, cell=cell, status="not tested", detail="this rank sees no GPU")
            continue
        faulthandler.dump_traceback_later(seconds, exit=True)
        world = World(rank, size, getattr(torch, dtype), gpu if device == "gpu" else "cpu")
        try:
            status, detail = check_cell(operation, world)
        except Exception as error:
            status, detail = classify(error, dtype)
        report(rank=rank, cell=cell, status=status, detail=detail)
        dist.barrier()  # No rank may crash in the next cell before all have reported this one.
    faulthandler.cancel_dump_traceback_later()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
