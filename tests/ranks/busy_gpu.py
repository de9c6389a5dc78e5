"""Call every operation as training does: on a GPU that is still busy, with short-lived tensors.

Each result must be the one that the same call gives on the CPU.
"""

import itertools
import time

import torch
import torch.distributed as dist
from harness import expect_equal, run
from random_programs import CALLS, LAYOUTS, Step

#: About 2 ms, which is longer than a call needs to get from Python into the MPI.
DELAY_CYCLES = 4_000_000
#: Each takes another path: MPI's own reduction, a cast to float32, and an exchange of shards.
SHAPES = [(torch.float32, 7), (torch.bfloat16, 7), (torch.bfloat16, 44_000)]
CONTIGUOUS, STRIDED = LAYOUTS[:2]


class LateStep(Step):
    """Its tensors get their values from work that is still queued when the call is made."""

    def __init__(self, seed, device, shape, layout, is_async):
        super().__init__(seed, dist.group.WORLD, device, is_plain=True)
        (self.dtype, self.rows), self.layout = shape, layout
        self.options["async_op"] = is_async
        self.before = {}

    def new(self, rows=None):
        values = super().new(rows)
        if self.device == "cpu":
            self.before[id(values)] = values.clone()
            return values
        pinned = values.pin_memory()
        torch.get_device_module(self.device)._sleep(DELAY_CYCLES)
        self.tensors[-1] = self.layout(pinned.to(self.device, non_blocking=True))
        return self.tensors[-1]


def results_on_cpu(call, seed, shape):
    """The tensors that the call changes, by their position."""
    step = LateStep(seed, "cpu", shape, None, is_async=False)
    wait(getattr(step, call)())
    return {i: x for i, x in enumerate(step.tensors) if not x.equal(step.before[id(x)])}


def wait(work):
    if work:
        work.wait()


def late_inputs(device):
    module = torch.get_device_module(device)
    streams = [module.current_stream(), module.Stream()]
    for seed, (call, shape) in enumerate(itertools.product(CALLS, SHAPES)):
        results = results_on_cpu(call, seed, shape)
        ways = itertools.product((CONTIGUOUS, STRIDED), (False, True))
        for number, (layout, is_async) in enumerate(ways):
            with module.stream(streams[(seed + number) % 2]):
                step = LateStep(seed, device, shape, layout, is_async)
                wait(getattr(step, call)())
                for index, wanted in results.items():
                    expect_equal(f"{call} {shape}, way {number}", step.tensors[index], wanted)


def dropped_tensors(device):
    """One rank frees its tensors and reuses their memory before the others make the call."""
    shape = SHAPES[-1]
    ways = [(CONTIGUOUS, True), (STRIDED, True), (CONTIGUOUS, False)]
    for seed, call in enumerate(CALLS):
        results = results_on_cpu(call, seed, shape)
        for (layout, keeps_results), first in itertools.product(ways, (0, 1)):
            step = LateStep(seed, device, shape, layout, is_async=True)
            time.sleep(0.02 * (dist.get_rank() != first))
            work, sizes = getattr(step, call)(), [tensor.shape for tensor in step.tensors]
            kept = {index: step.tensors[index] for index in results if keeps_results}
            work = work if kept else None
            del step
            reused = [torch.full(size, -1, dtype=shape[0], device=device) for size in sizes]
            torch.get_device_module(device).current_stream().synchronize()
            wait(work)
            dist.barrier()
            for index, tensor in kept.items():
                expect_equal(f"{call} with dropped inputs", tensor, results[index])
            assert all(x.cpu().eq(-1).all() for x in reused), f"{call} wrote to freed memory"


CHECKS = [late_inputs, dropped_tensors]

if __name__ == "__main__":
    run(__doc__, CHECKS)
