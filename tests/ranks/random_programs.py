"""Run seeded random programs on the MPI backend and on Gloo, and compare every tensor."""

import os
import random

import torch
import torch.distributed as dist
from harness import expect_equal, run
from torch.distributed import ReduceOp

SEEDS = range(int(os.environ.get("PROGRAMS", "4")))
STEPS = 40
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES += [torch.uint8, torch.int8, torch.int32, torch.int64]
#: In torch 2.6, Gloo's reduce_scatter_tensor sums, whatever the operator.
OPERATORS = [ReduceOp.SUM] * 2 + (
    [ReduceOp.MIN, ReduceOp.MAX] if torch.__version__ >= "2.7" else []
)
LAYOUTS = [
    lambda tensor: tensor,
    lambda tensor: tensor.t().contiguous().t(),
    lambda tensor: tensor.repeat_interleave(2, dim=1)[:, ::2],
]


class Step:
    """One call. Gloo gets contiguous CPU tensors, as it mishandles some others."""

    def __init__(self, seed, group, device, is_plain):
        self.shared, self.own = random.Random(seed), random.Random(f"{seed} {dist.get_rank()}")
        self.group, self.device, self.is_plain = group, device, is_plain
        self.rank, self.size = group.rank(), group.size()
        self.dtype = self.shared.choice(DTYPES)
        self.rows = self.shared.choice([1, 2, 7, 300, 300, 30_000])
        self.root = self.shared.randrange(self.size)
        self.op = self.shared.choice(OPERATORS)
        self.options = {"group": group, "async_op": self.own.random() < 0.5}
        self.tensors = []

    def new(self, rows=None):
        # Floats stay small enough for every sum to be exact. Integers overflow.
        generator = torch.Generator().manual_seed(self.own.getrandbits(32))
        shape, high = (
            (self.rows if rows is None else rows, 3),
            16 if self.dtype in DTYPES[:4] else 127,
        )
        tensor = torch.randint(high, shape, generator=generator).to(self.dtype)
        layout = self.own.choice(LAYOUTS)
        self.tensors.append(tensor if self.is_plain else layout(tensor.to(self.device)))
        return self.tensors[-1]

    def each(self):
        return [self.new() for _ in range(self.size)]

    def on_root(self):
        return self.each() if self.rank == self.root else None

    def all_reduce(self):
        return dist.all_reduce(self.new(), self.op, **self.options)

    def reduce(self):
        work = dist.reduce(self.new(), op=self.op, group_dst=self.root, **self.options)
        # Gloo leaves partial sums on the other ranks.
        self.tensors = self.tensors[: self.rank == self.root]
        return work

    def broadcast(self):
        return dist.broadcast(self.new(), group_src=self.root, **self.options)

    def all_gather(self):
        return dist.all_gather(self.each(), self.new(), **self.options)

    def all_gather_into_tensor(self):
        whole = self.new(self.rows * self.size)
        return dist.all_gather_into_tensor(whole, self.new(), **self.options)

    def gather(self):
        return dist.gather(self.new(), self.on_root(), group_dst=self.root, **self.options)

    def scatter(self):
        return dist.scatter(self.new(), self.on_root(), group_src=self.root, **self.options)

    def reduce_scatter_tensor(self):
        whole = self.new(self.rows * self.size)
        return dist.reduce_scatter_tensor(self.new(), whole, self.op, **self.options)

    def all_to_all_single(self):
        rows = self.rows * self.size
        return dist.all_to_all_single(self.new(rows), self.new(rows), **self.options)

    def uneven_all_to_all(self):
        ranks = range(self.size)
        table = [[self.shared.randint(0, self.rows) for _ in ranks] for _ in ranks]
        sends, receives = table[self.rank], [row[self.rank] for row in table]
        tensors = self.new(sum(receives)), self.new(sum(sends))
        return dist.all_to_all_single(*tensors, receives, sends, **self.options)

    def send_or_receive(self):
        peer, tag = (self.root + 1) % self.size, self.shared.randrange(1000)
        if peer != self.root and self.rank == self.root:
            return dist.isend(self.new(), group=self.group, tag=tag, group_dst=peer)
        if peer != self.root and self.rank == peer:
            return dist.irecv(self.new(), group=self.group, tag=tag, group_src=self.root)
        return None

    def barrier(self):
        return dist.barrier(**self.options)


CALLS = [name for name in vars(Step) if name[0] != "_" and name not in ("new", "each", "on_root")]


def play(seed, backend, device):
    chance, size = random.Random(seed), dist.get_world_size()
    members = [
        list(range(size)),
        *(chance.sample(range(size), chance.randint(1, size)) for _ in "ab"),
    ]
    groups = [dist.new_group(ranks, backend=backend) for ranks in members]
    results, works = [], []
    for number in range(STEPS):
        group, call = chance.choice(groups), chance.choice(CALLS)
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            step = Step(f"{seed} {number}", group, device, is_plain=backend == "gloo")
            works.append(getattr(step, call)())
            results += [(f"seed {seed}, step {number}, {call}", tensor) for tensor in step.tensors]
    for work in filter(None, works):
        work.wait()
    dist.barrier()
    for group in groups:
        dist.destroy_process_group(group)
    return results


def same_as_gloo(device):
    for seed in SEEDS:
        ours, gloos = play(seed, "mpi", device), play(seed, "gloo", device)
        assert ours
        for (what, tensor), (_, wanted) in zip(ours, gloos, strict=True):
            expect_equal(what, tensor, wanted)


CHECKS = [same_as_gloo]

if __name__ == "__main__":
    run(__doc__, CHECKS)
