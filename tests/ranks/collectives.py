"""Compare every operation of the MPI backend with a local computation."""

import functools

import torch
import torch.distributed as dist
from harness import expect_equal, expect_error, run
from torch.distributed import ReduceOp

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]
ARITHMETIC = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "AVG": torch.add,
}
BITWISE = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}
SHARD = 24


def sample(rank, dtype, count=SHARD):
    """A rank's data, which any other rank can compute too."""
    generator = torch.Generator().manual_seed(1000 + rank)
    if dtype == torch.bool:
        return torch.randint(2, (count,), generator=generator).bool()
    if dtype.is_floating_point or dtype.is_complex:
        # Eighths: sums and products are exact in float32, in any order, but not in bfloat16.
        return (torch.randint(-200, 200, (count,), generator=generator) / 8).to(dtype)
    # Sums and products of these overflow, and must wrap.
    limits = torch.iinfo(dtype)
    low, high = max(limits.min, -(2**60)), min(limits.max, 2**60)
    return torch.randint(low, high, (count,), generator=generator, dtype=dtype)


def reduced(ranks, dtype, count, op):
    wide = torch.float64 if dtype in FLOATS else torch.int64
    parts = [sample(rank, dtype, count).to(wide) for rank in ranks]
    result = functools.reduce({**ARITHMETIC, **BITWISE}[op], parts)
    if op == "AVG":
        result = result.div(len(parts), rounding_mode=None if dtype in FLOATS else "trunc")
    return result.to(dtype)


def supported_reductions():
    for dtype in DTYPES:
        for op in [*ARITHMETIC, *([] if dtype in FLOATS else BITWISE)]:
            if (dtype, op) != (torch.bool, "AVG"):
                yield dtype, op


def check_reduction(device, dtype, op, count=SHARD):
    rank, size = dist.get_rank(), dist.get_world_size()
    mine = sample(rank, dtype, count * size).to(device)
    wanted = reduced(range(size), dtype, count * size, op)
    code = getattr(ReduceOp, op)

    def expect(what, got, value):
        # A GPU may divide by multiplying with the reciprocal.
        inexact = op == "AVG" and dtype in FLOATS and device.type != "cpu"
        tolerance = torch.finfo(dtype).eps if inexact else 0.0
        expect_equal(f"{what} {op} {dtype}", got, value, tolerance)
        if dtype == torch.bool:
            expect_equal(f"{what} {op} bytes", got.view(torch.uint8), value.to(torch.uint8))

    tensor = mine.clone()
    dist.all_reduce(tensor, code)
    expect("all_reduce", tensor, wanted)

    tensor = mine.clone()
    dist.reduce(tensor, size - 1, code)
    expect("reduce", tensor, wanted if rank == size - 1 else mine)

    shard = mine.new_zeros(count)
    dist.reduce_scatter(shard, list(mine.chunk(size)), code)
    expect("reduce_scatter", shard, wanted.chunk(size)[rank])

    shard = mine.new_zeros(count)
    dist.reduce_scatter_tensor(shard, mine, code)
    expect("reduce_scatter_tensor", shard, wanted.chunk(size)[rank])
    expect("input of reduce_scatter_tensor", mine, sample(rank, dtype, count * size))


def reductions(device):
    for dtype, op in supported_reductions():
        check_reduction(device, dtype, op)


def large_reductions(device):
    """Each size takes another path: one round of shards, and several with a remainder."""
    for dtype, op, count in [
        (torch.bfloat16, "SUM", 5_001),
        (torch.bfloat16, "AVG", 300_001),
        (torch.float16, "SUM", 70_000),
        (torch.float32, "AVG", 150_001),
        (torch.uint8, "SUM", 20_001),
        (torch.int16, "PRODUCT", 20_001),
        (torch.int32, "AVG", 20_001),
        (torch.bool, "BXOR", 20_001),
    ]:
        check_reduction(device, dtype, op, count)


def half_precision_accuracy(device):
    """The sum is the float32 sum rounded once. Rounding at every hop would lose the small terms."""
    rank, size = dist.get_rank(), dist.get_world_size()
    for dtype, large in ((torch.bfloat16, 256), (torch.float16, 2048)):
        for count in (size, 100_003):
            tensor = torch.ones(count, dtype=dtype)
            tensor[rank::size] = large
            tensor = tensor.to(device)
            dist.all_reduce(tensor)
            wanted = torch.full((count,), large + size - 1.0).to(dtype)
            expect_equal(f"sum of {count} {dtype}", tensor, wanted)


def complex_and_premultiplied(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    total = size * (size + 1) / 2
    mine = torch.full((2 * size,), (rank + 1) * (1 + 2j)).to(device)
    shard = mine.new_zeros(2)
    dist.reduce_scatter_tensor(shard, mine)
    expect_equal("complex reduce_scatter", shard, torch.full((2,), total * (1 + 2j)))
    dist.reduce(mine, 0)
    wanted = (total if rank == 0 else rank + 1) * (1 + 2j)
    expect_equal("complex reduce", mine, torch.full((2 * size,), wanted))

    ones = torch.ones(2 * size).to(device)
    shard = ones.new_zeros(2)
    dist.reduce_scatter_tensor(shard, ones, dist._make_nccl_premul_sum(rank + 1.0))
    expect_equal("premultiplied reduce_scatter", shard, torch.full((2,), total))
    dist.all_reduce(ones, dist._make_nccl_premul_sum(rank + 1.0))
    expect_equal("premultiplied all_reduce", ones, torch.full((2 * size,), total))


def sparse(device):
    def part(rank):
        rows = [[0, rank + 1, rank + 1][: 3 * (rank != 1)]]
        values = torch.ones(len(rows[0]), 2)
        return torch.sparse_coo_tensor(rows, values, (9, 2), check_invariants=True)

    tensor = part(dist.get_rank()).to(device)
    dist.all_reduce(tensor)
    wanted = sum(part(rank).to_dense() for rank in range(dist.get_world_size()))
    expect_equal("sparse all_reduce", tensor.to_dense(), wanted)


def check_movement(device, dtype):
    rank, size = dist.get_rank(), dist.get_world_size()
    root = size - 1
    everyone = torch.stack([sample(other, dtype) for other in range(size)]).to(device)
    mine = everyone[rank].clone()

    tensor = mine.clone()
    dist.broadcast(tensor, root)
    expect_equal(f"broadcast {dtype}", tensor, everyone[root])

    rows = torch.zeros_like(everyone)
    dist.all_gather(list(rows), mine)
    expect_equal(f"all_gather {dtype}", rows, everyone)

    flat = mine.new_zeros(SHARD * size)
    dist.all_gather_into_tensor(flat, mine)
    expect_equal(f"all_gather_into_tensor {dtype}", flat, everyone.flatten())

    rows = torch.zeros_like(everyone)
    dist.gather(mine, list(rows) if rank == root else None, root)
    if rank == root:
        expect_equal(f"gather {dtype}", rows, everyone)

    tensor = torch.zeros_like(mine)
    dist.scatter(tensor, list(everyone) if rank == root else None, root)
    expect_equal(f"scatter {dtype}", tensor, mine)

    tensor = torch.zeros_like(mine)
    dist.all_to_all_single(tensor, mine)
    wanted = torch.cat([row.chunk(size)[rank] for row in everyone])
    expect_equal(f"all_to_all_single {dtype}", tensor, wanted)

    # Rank r gets r + 1 elements from each rank.
    splits = list(range(1, size + 1))
    wanted = torch.cat([row[: sum(splits)].split(splits)[rank] for row in everyone])
    tensor = torch.zeros_like(wanted)
    dist.all_to_all_single(tensor, mine[: sum(splits)], [rank + 1] * size, splits)
    expect_equal(f"uneven all_to_all_single {dtype}", tensor, wanted)
    tensor = torch.zeros_like(wanted)
    dist.all_to_all(list(tensor.chunk(size)), list(mine[: sum(splits)].split(splits)))
    expect_equal(f"all_to_all {dtype}", tensor, wanted)

    previous = (rank - 1) % size
    for source in (previous, None):
        tensor = torch.zeros_like(mine)
        sending = dist.isend(mine, (rank + 1) % size)
        assert dist.recv(tensor, source) == previous, "recv names the wrong sender"
        sending.wait()
        expect_equal(f"send and recv {dtype}", tensor, everyone[previous])


def movement(device):
    for dtype in [*DTYPES, torch.complex128]:
        check_movement(device, dtype)


def coalesced(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    dtypes = [torch.bfloat16, torch.float32]
    inputs = [sample(rank, dtype, SHARD * size).to(device) for dtype in dtypes]
    sums = [reduced(range(size), dtype, SHARD * size, "SUM") for dtype in dtypes]
    group = dist.group.WORLD

    shards = [tensor.new_zeros(SHARD) for tensor in inputs]
    group.reduce_scatter_tensor_coalesced(shards, inputs, dist.ReduceScatterOptions()).wait()
    wholes = [torch.zeros_like(tensor) for tensor in inputs]
    group.allgather_into_tensor_coalesced(wholes, shards).wait()
    group.allreduce_coalesced(inputs).wait()
    for index, wanted in enumerate(sums):
        expect_equal("coalesced reduce-scatter, then all-gather", wholes[index], wanted)
        expect_equal("coalesced allreduce", inputs[index], wanted)

    lists = [[shards[1].new_zeros(count) for count in (SHARD, 1)] for _ in range(size)]
    dist.all_gather_coalesced(lists, [shards[1], shards[1][:1]])
    expect_equal("all_gather_coalesced", torch.cat([both[0] for both in lists]), sums[1])
    expect_equal("all_gather_coalesced", torch.cat([both[1] for both in lists]), sums[1][::SHARD])


def unusual_buffers(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    everyone = torch.cat([sample(other, torch.float32) for other in range(size)])
    for part in (rank, (rank + 1) % size):
        whole = torch.zeros(SHARD * size, device=device)
        shard = whole.chunk(size)[part].copy_(sample(rank, torch.float32))
        dist.all_gather_into_tensor(whole, shard)
        expect_equal("all_gather_into_tensor from part of its output", whole, everyone)

    wanted = reduced(range(size), torch.float32, SHARD * size, "SUM")
    whole = sample(rank, torch.float32, SHARD * size).to(device)
    dist.reduce_scatter_tensor(whole.chunk(size)[rank], whole)
    expect_equal("reduce-scatter in place", whole.chunk(size)[rank], wanted.chunk(size)[rank])

    splits = [0, *[1] * (size - 2), SHARD * size - size + 2]
    whole = sample(rank, torch.float32, SHARD * size).to(device)
    shard = whole.new_zeros(splits[rank])
    dist.reduce_scatter(shard, list(whole.split(splits)))
    expect_equal("uneven reduce_scatter", shard, wanted.split(splits)[rank])

    mine = sample(rank, torch.float32, SHARD * size).to(device)
    dist.all_to_all_single(mine, mine)
    parts = [sample(other, torch.float32, SHARD * size).chunk(size)[rank] for other in range(size)]
    expect_equal("all_to_all_single in place", mine, torch.cat(parts))

    rows = [mine.new_zeros(other) for other in range(size)]
    dist.all_gather(rows, mine.new_full((rank,), rank))
    wanted = torch.arange(size).repeat_interleave(torch.arange(size)).float()
    expect_equal("uneven all_gather", torch.cat(rows), wanted)

    matrix = mine.new_zeros(SHARD, size)
    dist.all_gather(list(matrix.t()), sample(rank, torch.float32).to(device))
    expect_equal("all_gather into columns", matrix.t().flatten(), everyone)

    # The ranks agree on the elements, though not on where they lie.
    image = torch.arange(24.0).view(1, 2, 3, 4)
    layout = torch.channels_last if rank else torch.contiguous_format
    tensor = image.to(device).clone(memory_format=layout)
    dist.all_reduce(tensor)
    expect_equal("all_reduce of mixed layouts", tensor, image * size)

    # These two need a copy back from float32, which autograd would object to.
    wanted = reduced(range(size), torch.float16, SHARD, "SUM")
    parameter = sample(rank, torch.float16).to(device).requires_grad_()
    dist.all_reduce(parameter)
    expect_equal("all_reduce of a parameter", parameter.detach(), wanted)
    with torch.inference_mode():
        tensor = sample(rank, torch.float16).to(device)
        dist.all_reduce(tensor)
        expect_equal("all_reduce in inference mode", tensor, wanted)

    largest = torch.full((), torch.finfo(torch.float16).max, dtype=torch.float16, device=device)
    tensor = largest.clone()
    dist.all_reduce(tensor, ReduceOp.AVG)
    expect_equal("a mean whose sum overflows float16", tensor, largest)

    # Large enough to leave the MPIs' algorithms for short messages.
    count = 300_000
    tensor = sample(rank, torch.bfloat16, count).to(device)
    dist.all_reduce(tensor)
    expect_equal("long all_reduce", tensor, reduced(range(size), torch.bfloat16, count, "SUM"))


def asynchronous(device):
    """On a GPU, the input is still being computed on another stream when the call is made."""
    rank, size = dist.get_rank(), dist.get_world_size()
    streams = torch.get_device_module(device)
    with streams.stream(streams.Stream()):
        tensors = [torch.zeros(SHARD, dtype=dtype, device=device) for dtype in FLOATS]
        futures = {}
        for tensor in tensors:
            if device.type != "cpu":
                streams._sleep(50_000_000)
            tensor.add_(rank + 1)
            work = dist.all_reduce(tensor, async_op=True)
            futures[tensor.dtype] = work.get_future().then(lambda done: done.value()[0] * 2)
        for dtype, future in futures.items():
            wanted = torch.full((SHARD,), size * (size + 1), dtype=dtype)
            expect_equal(f"future of all_reduce {dtype}", future.wait(), wanted)


def subgroups(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    for ranks in ([size - 1], [0, size - 1], list(range(1, size)), list(range(size))):
        group = dist.new_group(ranks)
        if rank in ranks:
            assert dist.get_rank(group) == ranks.index(rank), f"wrong rank in group {ranks}"
            tensor = sample(rank, torch.float32).to(device)
            dist.all_reduce(tensor, group=group)
            expect_equal(
                f"sum in group {ranks}", tensor, reduced(ranks, tensor.dtype, SHARD, "SUM")
            )
            tensor = sample(rank, torch.float32).to(device)
            dist.broadcast(tensor, ranks[-1], group=group)
            expect_equal(f"broadcast in group {ranks}", tensor, sample(ranks[-1], tensor.dtype))
            dist.destroy_process_group(group)


def refusals(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    ones = torch.ones(size * 2, device=device)
    group = dist.group.WORLD
    expect_error("not support ReduceOp.BAND on dtype Float", dist.all_reduce, ones, ReduceOp.BAND)
    expect_error("ReduceOp.AVG on dtype Bool", dist.all_reduce, ones.bool(), ReduceOp.AVG)
    expect_error("SUM on dtype Float8_e5m2", dist.reduce, ones.to(torch.float8_e5m2), 0)
    expect_error(f"is not {size} shards of 1", dist.all_gather_into_tensor, ones, ones[:1])
    expect_error("Float and Double", dist.reduce_scatter_tensor, ones[:2].double(), ones)
    expect_error(f"the root is {size}", group.broadcast, ones, size)
    expect_error(f"the destination is {size}", group.send, [ones], size, 0)
    expect_error("the tag is -1", dist.isend, ones, 1 - min(rank, 1), tag=-1)
    expect_error("two outputs share memory", dist.all_gather, [ones] * size, ones.clone())
    expect_error("as after expand()", dist.all_reduce, ones[:1].expand(3))
    expect_error("do not divide", dist.all_to_all_single, ones.clone(), ones, [1] * size)

    dist.all_reduce(ones)
    expect_equal("all_reduce after the refusals", ones, torch.full_like(ones, size))


def profiler(device):
    tensor = torch.ones(3, device=device)
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(tensor)
        dist.broadcast(tensor, 0, async_op=True).wait()
    events = {event.name: event.input_shapes for event in profile.events()}
    assert events["mpi:all_reduce"] == events["mpi:broadcast"] == [[3]], events


CHECKS = [reductions, large_reductions, half_precision_accuracy, complex_and_premultiplied, sparse]
CHECKS += [movement, coalesced, unusual_buffers, asynchronous, subgroups, refusals, profiler]

if __name__ == "__main__":
    run(__doc__, CHECKS)
