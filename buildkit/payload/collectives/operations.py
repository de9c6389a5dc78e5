"""The communication operations, each with data whose right result every rank can compute.

`matrix.py` checks them, and `timing.py` times them. An operation prepares its buffers for a given
number of elements a rank, and returns a call and a check of what that call left in them.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ..accelerator import select_gpu

Prepared = tuple[Callable[[], object], Callable[[], bool]]


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    dtype: Any
    device: Any
    #: If a list, it collects the tensors that an operation is prepared with.
    buffers: list[Any] | None = None

    def data(self, rank: int, count: int) -> Any:
        """Repeats 1, 2, 3 and zeros. More ranks get more zeros, so sums are exact in any dtype."""
        period = max(5, -(-self.size // 16))
        phase = (torch.arange(period, device=self.device) + rank) % period
        return ((phase + 1) * (phase < 3)).to(self.dtype).repeat(-(-count // period))[:count]

    def mine(self, count: int) -> Any:
        return self._buffer(self.data(self.rank, count))

    def total(self, count: int, ranks: range | None = None) -> Any:
        result = self.empty(count)
        for rank in ranks or range(self.size):
            result += self.data(rank, count)
        return result

    def everyone(self, count: int) -> Any:
        return self._buffer(torch.cat([self.data(rank, count) for rank in range(self.size)]))

    def empty(self, count: int) -> Any:
        return self._buffer(torch.zeros(count, dtype=self.dtype, device=self.device))

    def column(self, count: int) -> Any:
        """This rank's block of each rank's row of blocks."""
        rows = (self.data(rank, count * self.size) for rank in range(self.size))
        return torch.cat([row.split(count)[self.rank] for row in rows])

    def _buffer(self, tensor: Any) -> Any:
        if self.buffers is not None:
            self.buffers.append(tensor)
        return tensor


def send_recv(world: World, count: int, *, names_sender: bool = True) -> Prepared:
    """Sends around a ring. Odd ranks receive first, so that blocking calls cannot deadlock."""
    sent, received = world.mine(count), world.empty(count)
    before, after = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    source = before if names_sender else None
    calls = [partial(dist.send, sent, after), partial(dist.recv, received, source)]
    ordered = calls[::-1] if world.rank % 2 else calls
    return lambda: [call() for call in ordered], lambda: received.equal(world.data(before, count))


def recv_any_source(world: World, count: int) -> Prepared:
    return send_recv(world, count, names_sender=False)


def isend_irecv(world: World, count: int) -> Prepared:
    sent, received = world.mine(count), world.empty(count)
    before, after = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    both = [dist.P2POp(dist.isend, sent, after), dist.P2POp(dist.irecv, received, before)]

    def exchange() -> None:
        if dist.get_backend() == "nccl":  # It deadlocks unless the two are one group.
            pending = dist.batch_isend_irecv(both)
        else:
            pending = [dist.isend(sent, after), dist.irecv(received, before)]
        for work in pending:
            work.wait()

    return exchange, lambda: received.equal(world.data(before, count))


def barrier(world: World, count: int) -> Prepared:
    def holds_the_early_ranks() -> bool:
        dist.barrier()
        started = time.monotonic()
        time.sleep(1.0 if world.rank == 0 else 0)
        dist.barrier()
        return time.monotonic() - started > 0.3

    return dist.barrier, holds_the_early_ranks


def broadcast(world: World, count: int) -> Prepared:
    tensor = world.mine(count)
    return lambda: dist.broadcast(tensor, 0), lambda: tensor.equal(world.data(0, count))


def reduce(world: World, count: int) -> Prepared:
    tensor = world.mine(count)
    call = partial(dist.reduce, tensor, 0)
    return call, lambda: world.rank > 0 or tensor.equal(world.total(count))


def allreduce(world: World, count: int) -> Prepared:
    tensor = world.mine(count)
    return lambda: dist.all_reduce(tensor), lambda: tensor.equal(world.total(count))


def scatter(world: World, count: int) -> Prepared:
    parts = list(world.everyone(count).split(count)) if world.rank == 0 else None
    tensor = world.empty(count)
    return lambda: dist.scatter(tensor, parts, 0), lambda: tensor.equal(world.mine(count))


def gather(world: World, count: int) -> Prepared:
    tensor = world.mine(count)
    parts = [world.empty(count) for _ in range(world.size)] if world.rank == 0 else None
    return (
        lambda: dist.gather(tensor, parts, 0),
        lambda: not parts or torch.cat(parts).equal(world.everyone(count)),
    )


def allgather(world: World, count: int) -> Prepared:
    tensor, parts = world.mine(count), [world.empty(count) for _ in range(world.size)]
    return (
        lambda: dist.all_gather(parts, tensor),
        lambda: torch.cat(parts).equal(world.everyone(count)),
    )


def allgather_tensor(world: World, count: int) -> Prepared:
    tensor, whole = world.mine(count), world.empty(count * world.size)
    call = partial(dist.all_gather_into_tensor, whole, tensor)
    return call, lambda: whole.equal(world.everyone(count))


def reduce_scatter(world: World, count: int) -> Prepared:
    whole, part = world.mine(count * world.size), world.empty(count)
    return (
        lambda: dist.reduce_scatter_tensor(part, whole),
        lambda: part.equal(world.total(count * world.size).split(count)[world.rank]),
    )


def reduce_scatter_list(world: World, count: int) -> Prepared:
    whole, part = world.mine(count * world.size), world.empty(count)
    return (
        lambda: dist.reduce_scatter(part, list(whole.split(count))),
        lambda: part.equal(world.total(count * world.size).split(count)[world.rank]),
    )


def all_to_all(world: World, count: int) -> Prepared:
    """Each rank holds a row of blocks. One exchange transposes the matrix, and two restore it."""
    row, column = world.mine(count * world.size), world.empty(count * world.size)

    def is_transposed() -> bool:
        restored = torch.zeros_like(row)
        dist.all_to_all_single(restored, column)
        return bool(column.equal(world.column(count)) and restored.equal(row))

    return lambda: dist.all_to_all_single(column, row), is_transposed


def all_to_all_list(world: World, count: int) -> Prepared:
    row, column = world.mine(count * world.size), world.empty(count * world.size)
    return (
        lambda: dist.all_to_all(list(column.split(count)), list(row.split(count))),
        lambda: column.equal(world.column(count)),
    )


def subgroups(world: World, count: int) -> Prepared:
    """The even ranks and the odd ones each sum among themselves, and then all in a third group."""
    members = [range(0, world.size, 2), range(1, world.size, 2), range(world.size)]
    groups = [dist.new_group(list(ranks)) for ranks in members]
    tensors = {index: world.mine(count) for index in (world.rank % 2, 2)}
    return (
        lambda: [dist.all_reduce(tensor, group=groups[i]) for i, tensor in tensors.items()],
        lambda: all(tensor.equal(world.total(count, members[i])) for i, tensor in tensors.items()),
    )


def ddp(world: World, count: int) -> Prepared:
    """The gradient of w·x is x, so DDP must leave the mean of the ranks' x."""
    model = torch.nn.Linear(count, 1, bias=False, dtype=world.dtype, device=world.device)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    sample, gradient = world.mine(count), world.empty(count)

    def step() -> None:
        wrapped(sample).sum().backward()
        gradient.copy_(model.weight.grad[0])

    def is_the_mean() -> bool:
        mean = world.total(count).double() / world.size
        return bool(torch.allclose(gradient.double(), mean, rtol=0.02))

    return step, is_the_mean


OPERATIONS: dict[str, Callable[[World, int], Prepared]] = {
    operation.__name__: operation
    for operation in (
        *(send_recv, recv_any_source, isend_irecv, barrier, broadcast, reduce, allreduce, scatter),
        *(gather, allgather, allgather_tensor, reduce_scatter, reduce_scatter_list, all_to_all),
        *(all_to_all_list, subgroups, ddp),
    )
}


def start(backend: str, on_gpu: bool) -> Any:
    """Joins the other ranks, and returns this one's GPU or the CPU."""
    device = select_gpu() if on_gpu else torch.device("cpu")
    dist.init_process_group(backend)
    return device
