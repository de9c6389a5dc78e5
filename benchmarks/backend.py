"""Times the MPI backend beside raw MPI and Gloo, in one run. It needs mpi4py.

    buildkit launch --site local --per-node 2 -- python benchmarks/backend.py [allreduce|gloo]

With `build.backend: source`, the argument `guard` times that backend with and without the guard.
The sides take turns, and each keeps its best round. A round's time is that of its slowest rank.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # Registers the backend that does nothing.
from mpi4py import MPI
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

Call = Callable[[], object]

ROUNDS = 9
ROUND_SECONDS = 0.02
SIZES = {"4 B": 4, "1 KiB": 1 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}


def seconds_each(call: Call, repeats: int) -> float:
    MPI.COMM_WORLD.Barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    slowest: float = MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX)
    return slowest / repeats


def best_microseconds(*calls: Call) -> list[float]:
    warm = [min(seconds_each(call, 1) for _ in range(3)) for call in calls]
    repeats = [max(1, int(ROUND_SECONDS / seconds)) for seconds in warm]
    rounds = [list(map(seconds_each, calls, repeats)) for _ in range(ROUNDS)]
    return [min(times) * 1e6 for times in zip(*rounds, strict=True)]


def zeros(size: int, dtype: Any = torch.float32) -> Any:
    return torch.zeros(max(1, size // dtype.itemsize), dtype=dtype)


def beside_raw_mpi() -> Iterator[str]:
    nothing = dist.new_group(backend="fake")
    yield "| Allreduce | Raw MPI, µs | Backend, µs | Times raw | Backend that does nothing, µs |"
    yield "|---|---|---|---|---|"
    cases = [(label, torch.float32) for label in ("4 B", "64 KiB", "16 MiB")]
    for label, dtype in [*cases, ("16 MiB", torch.bfloat16)]:
        tensor = zeros(SIZES[label], dtype)
        array = tensor.view(torch.float32).numpy()  # A buffer's address affects the time.
        raw, ours, empty = best_microseconds(
            partial(MPI.COMM_WORLD.Allreduce, MPI.IN_PLACE, array),
            partial(dist.all_reduce, tensor, group=dist.group.WORLD),
            partial(dist.all_reduce, tensor, group=nothing),
        )
        name = f"{label} {str(dtype).removeprefix('torch.')}"
        yield f"| {name} | {raw:,.1f} | {ours:,.1f} | {ours / raw:.2f} | {empty:.1f} |"


def beside_the_unguarded() -> Iterator[str]:
    with mock.patch("torch_mpi_backend.adapter.Adapter._backend", lambda *given: given[-1]):
        unguarded = dist.new_group()
    yield "| Allreduce | Without the guard, µs | With it, µs | Ratio |"
    yield "|---|---|---|---|"
    for label, size in SIZES.items():
        calls = (partial(dist.all_reduce, zeros(size), group=group) for group in (unguarded, None))
        without, guarded = best_microseconds(*calls)
        yield f"| {label} | {without:,.1f} | {guarded:,.1f} | {guarded / without:.2f} |"


def collectives(size: int, group: Any) -> dict[str, Call]:
    """`size` is that of one rank's part."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    part, whole, other = zeros(size), zeros(size * ranks), zeros(size * ranks)
    parts = [zeros(size) for _ in range(ranks)]
    on_root = None if rank else parts

    def pass_round() -> None:
        sending = dist.isend(part, (rank + 1) % ranks, group)
        dist.recv(parts[0], (rank - 1) % ranks, group)
        sending.wait()

    calls: dict[str, Any] = {
        "all_reduce": partial(dist.all_reduce, part),
        "all_reduce, bfloat16": partial(dist.all_reduce, zeros(size, torch.bfloat16)),
        "all_reduce, asynchronous": lambda group: dist.all_reduce(
            part, group=group, async_op=True
        ).wait(),
        "reduce": partial(dist.reduce, part, 0),
        "broadcast": partial(dist.broadcast, part, 0),
        "all_gather": partial(dist.all_gather, parts, part),
        "all_gather_into_tensor": partial(dist.all_gather_into_tensor, whole, part),
        "gather": partial(dist.gather, part, on_root, 0),
        "scatter": partial(dist.scatter, part, on_root, 0),
        "reduce_scatter": partial(dist.reduce_scatter, part, parts),
        "reduce_scatter_tensor": partial(dist.reduce_scatter_tensor, part, whole),
        "all_to_all_single": partial(dist.all_to_all_single, other, whole),
    }
    bound: dict[str, Call] = {name: partial(call, group=group) for name, call in calls.items()}
    return bound | {"send and recv": pass_round}


def training_steps(group: Any) -> dict[str, Call]:
    def make() -> Any:
        return torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(6)))

    def step(model: Any) -> None:
        model.zero_grad()
        model(torch.ones(16, 1024)).sum().backward()

    sharded, mesh = make(), DeviceMesh.from_group(group, "cpu")
    for module in (*sharded, sharded):
        fully_shard(module, mesh=mesh)
    replicated = torch.nn.parallel.DistributedDataParallel(make(), process_group=group)
    return {
        "barrier": partial(dist.barrier, group),
        "DDP step": partial(step, replicated),
        "FSDP2 step": partial(step, sharded),
    }


def beside_gloo() -> Iterator[str]:
    groups = dist.group.WORLD, dist.new_group(backend="gloo")

    def ratios(ours: dict[str, Call], gloos: dict[str, Call]) -> dict[str, str]:
        times = {name: best_microseconds(ours[name], gloos[name]) for name in ours}
        return {name: f"{gloo / mpi:.2f}" for name, (mpi, gloo) in times.items()}

    columns = [ratios(*(collectives(size, group) for group in groups)) for size in SIZES.values()]
    yield f"| Times as fast as Gloo | {' | '.join(SIZES)} |"
    yield "|---" * (len(SIZES) + 1) + "|"
    for name in columns[0]:
        yield f"| {name} | {' | '.join(column[name] for column in columns)} |"
    yield ""
    for name, ratio in ratios(*map(training_steps, groups)).items():
        yield f"{name}: {ratio} times as fast as Gloo"


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    dist.init_process_group("mpi")
    tables = {"allreduce": beside_raw_mpi, "gloo": beside_gloo, "guard": beside_the_unguarded}
    for name in sys.argv[1:] or ("allreduce", "gloo"):
        lines = list(tables[name]())
        if dist.get_rank() == 0:
            print(*lines, sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
