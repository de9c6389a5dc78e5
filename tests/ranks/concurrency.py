"""Programs that finish with Gloo, and that a backend with one lock or one thread would hang in."""

import datetime
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from harness import expect_equal, expect_error, run

LARGE = 1 << 20


def ones(device, count=100):
    return torch.ones(count, device=device)


def expect_sum(what, tensor, times=1):
    expect_equal(what, tensor, torch.full(tensor.shape, float(dist.get_world_size() ** times)))


def two_groups_in_opposite_orders(device):
    groups = [dist.new_group(), dist.new_group()][:: -1 if dist.get_rank() % 2 else 1]
    for _ in range(30):
        tensors = [ones(device), ones(device)]
        pairs = zip(tensors, groups, strict=True)
        for work in [dist.all_reduce(x, group=group, async_op=True) for x, group in pairs]:
            work.wait()
        expect_sum("two groups", torch.cat(tensors))


def two_threads(device):
    def reduce_often(group):
        for _ in range(30):
            tensor = ones(device)
            dist.all_reduce(tensor, group=group)
            expect_sum("a thread's group", tensor)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(reduce_often, [dist.new_group(), dist.new_group()]))


def send_beside_a_collective(device):
    rank, total, message = dist.get_rank(), ones(device), ones(device, LARGE) * dist.get_rank()
    if rank == 1:
        dist.recv(message, 0)
    work = dist.all_reduce(total, async_op=True)
    if rank == 0:
        dist.send(message, 1)
    work.wait()
    expect_sum("beside a send", total)
    assert rank > 1 or not message.cpu().any()


def receive_in_a_thread(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    box = ones(device) * 0
    listener = threading.Thread(target=dist.recv, args=(box,))
    listener.start()
    time.sleep(0.1)
    dist.send(ones(device), (rank + 1) % size)
    listener.join()
    expect_equal("a thread's receive", box, ones("cpu"))


def collective_in_a_callback(device):
    tensor = ones(device)
    time.sleep(0.1 * dist.get_rank())

    def again(_):
        dist.all_reduce(tensor)
        return dist.all_reduce(tensor, async_op=True).get_future().wait()

    dist.all_reduce(tensor, async_op=True).get_future().then(again).wait()
    expect_sum("in a callback", tensor, times=3)


def dropped_handles(device):
    """The sender then blocks outside MPI, so only a background thread can move the message."""
    gloo = dist.new_group(backend="gloo")
    if dist.get_rank() == 0:
        dist.isend(ones(device, LARGE).double()[::2], 1)
    elif dist.get_rank() == 1:
        box = ones(device, LARGE).double()[::2].zero_()
        dist.irecv(box, 0).get_future().wait()
        expect_equal("a dropped send", box, ones("cpu", LARGE // 2).double())
    dist.monitored_barrier(gloo)


def message_during_new_group(device):
    rank = dist.get_rank()
    tensor = torch.tensor([1234567 * (rank == 0)], dtype=torch.int32).to(device)
    work = dist.isend(tensor, 1) if rank == 0 else None
    dist.new_group([0, 1])
    if rank < 2:
        work.wait() if work else dist.recv(tensor, 0)
        assert tensor.item() == 1234567


def local_groups(device):
    last = dist.get_world_size() - 1
    if dist.get_rank() in (0, last):
        group = dist.new_group([0, last], use_local_synchronization=True)
        assert dist.get_backend(group) == "mpi"
        tensor = ones(device)
        dist.all_reduce(tensor, group=group)
        expect_equal("a local group", tensor, 2 * ones("cpu"))
        dist.destroy_process_group(group)


def a_group_of_one_before_a_group_of_two(device):
    """Only the members count a group, and each set of ranks must have a count of its own."""
    last = dist.get_world_size() - 1
    for ranks in ([last - 1], [last - 1, last]):
        dist.destroy_process_group(dist.new_group(ranks))


def many_groups(device):
    """More than the 2,048 communicators that MPICH can hold at once."""
    for _ in range(2100):
        dist.destroy_process_group(dist.new_group())


def store(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    table = dist.distributed_c10d._get_default_store()
    table.set(f"from {rank}", bytes([rank]) * 100_000)
    assert table.get(f"from {(rank + 1) % size}") == bytes([(rank + 1) % size]) * 100_000
    table.add("count", rank + 1)
    winner = table.compare_set("winner", "", str(rank))
    dist.monitored_barrier()
    assert table.add("count", 0) == size * (size + 1) // 2
    assert table.get("winner") == winner
    time.sleep(0.1 * rank)  # Rank 0, which holds the store, is already in the collective below.
    assert table.delete_key(f"from {rank}")
    dist.all_reduce(torch.ones(1))
    assert not table.check([f"from {rank}"])
    expect_error("wait for the key", table.wait, ["never"], datetime.timedelta(seconds=0.05))


def waiting_again_after_a_timeout(device):
    rank, soon = dist.get_rank(), datetime.timedelta(seconds=0.05)
    total, box = ones(device), ones(device) * 0
    side = dist.new_group()
    if rank == 0:
        works = [dist.all_reduce(total, async_op=True), dist.irecv(box, 1)]
        for work, name in zip(works, ("all_reduce", "recv"), strict=True):
            expect_error(f"failed in {name} (group 0, rank 0, sequence number", work.wait, soon)
    dist.barrier(side)
    if rank > 0:
        works = [dist.all_reduce(total, async_op=True)]
        works += [dist.isend(ones(device), 0)] if rank == 1 else []
    for work in works:
        work.wait()
    expect_sum("after a timeout", total)


def mismatches(device):
    """A group with a short timeout compares the ranks' calls, as every group does under DETAIL."""
    group = dist.new_group(timeout=datetime.timedelta(seconds=200))
    tensor = ones(device, 3 + (dist.get_rank() == 1))
    words = "rank 0 called BROADCAST on 3 elements of Float with root 0, and rank 1 called"
    expect_error(words, dist.broadcast, tensor, 0, group=group)
    dist.all_reduce(tensor[:3], group=group)
    expect_sum("after a mismatch", tensor[:3])
    if dist.get_rank() == 0:
        dist.send(tensor, 1)
    elif dist.get_rank() == 1:
        expect_error("sent 12 bytes where this one expected 16", dist.recv, tensor, 0)


def a_second_world(device):
    for _ in range(2):
        rank, size = dist.get_rank(), dist.get_world_size()
        dist.destroy_process_group()
        dist.init_process_group("mpi", rank=rank, world_size=size)
        dist.barrier(dist.new_group(backend="gloo"))


CHECKS = [two_groups_in_opposite_orders, two_threads, send_beside_a_collective]
CHECKS += [receive_in_a_thread, collective_in_a_callback, dropped_handles]
CHECKS += [message_during_new_group, local_groups, a_group_of_one_before_a_group_of_two]
CHECKS += [many_groups, store]
CHECKS += [waiting_again_after_a_timeout, mismatches, a_second_world]

if __name__ == "__main__":
    run(__doc__, CHECKS)
