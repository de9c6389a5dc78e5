"""Ways for a two-rank job to start and end. Usage: endings.py CASE... The test judges the end."""

import atexit
import datetime
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from harness import expect_error

#: A rank that is still there after this long has burnt its allocation.
FOR_EVER = 900


def start(**options):
    dist.init_process_group("mpi", **options)
    dist.barrier()
    return dist.get_rank()


def passed():
    os.write(1, b"passed\n")


def raises():
    if start():
        raise ValueError("a bug on one rank")
    time.sleep(FOR_EVER)


def exits_early():
    if not start():
        dist.all_reduce(torch.ones(1))


def exits_before_a_send():
    if not start():
        expect_error("rank 1 has exited", dist.recv, torch.ones(1), 1)
        expect_error("rank 1 has exited", dist.barrier)
    passed()


def is_killed():
    if start():
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(torch.ones(1))


def freezes():
    """As when its node loses power: no connection is closed."""
    if start():
        os.kill(os.getpid(), signal.SIGSTOP)
    dist.all_reduce(torch.ones(1))


def catches_timeouts():
    rank = start()
    groups = [dist.new_group(timeout=datetime.timedelta(seconds=3)) for _ in range(2)]
    if rank == 0:
        one = torch.ones(1)
        words = "all_reduce (group 1, rank 0, sequence number 1): timed out after 3 s"
        expect_error(words, dist.all_reduce, one, group=groups[0])
        expect_error("cannot be used since", dist.all_reduce, one, group=groups[0])
        expect_error("waiting for rank 1, timed out", dist.monitored_barrier, groups[1], 0.2)
    dist.barrier()
    passed()


def times_out_inside_mpi():
    if start():
        time.sleep(FOR_EVER)
    options = dist.AllreduceOptions()
    options.timeout = datetime.timedelta(seconds=0.5)
    stuck = dist.group.WORLD.allreduce([torch.ones(1)], options)
    queued = dist.all_reduce(torch.ones(1), async_op=True)
    expect_error("sequence number 2): timed out after 0.5 s", stuck.wait)
    expect_error("cannot be used since", queued.wait)
    passed()


def mismatched_shapes():
    tensor = torch.ones(2, 3) if start() else torch.ones(3, 2)
    expect_error("in another shape", dist.broadcast, tensor, 0)
    passed()


def leaves_work_behind():
    """Callbacks, dropped tensors, a listener and a forked child, all while Python shuts down."""
    start()
    if os.fork() == 0:
        sys.exit(0)
    os.wait()
    atexit.register(lambda: (dist.barrier(), passed()))
    threading.Thread(target=dist.recv, args=(torch.ones(1),), daemon=True).start()
    side = dist.new_group()
    for _ in range(50):
        work = dist.all_reduce(torch.ones(50_000), group=side, async_op=True)
        work.get_future().then(lambda done: done.value()[0].sum())


def beside_mpi4py():
    """mpi4py starts MPI, and the program ends it."""
    import mpi4py

    mpi4py.rc.thread_level = os.environ.get("LEVEL", "multiple")
    from mpi4py import MPI

    rank = start()
    for _ in range(100):
        ours, theirs = torch.ones(8), torch.full((8,), 1000.0)
        work = dist.all_reduce(ours, async_op=True)
        if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
            work.wait()
        time.sleep(0.001 * rank)
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, theirs.numpy())
        work.wait()
        assert (ours[0], theirs[0]) == (2, 2000)
    MPI.Finalize()
    expect_error("already called MPI_Finalize", dist.barrier)
    dist.destroy_process_group()
    passed()


def wrong_world():
    expect_error("world_size is 3, but", dist.init_process_group, "mpi", world_size=3)
    expect_error("rank is 5, but", dist.init_process_group, "mpi", rank=5)
    start()
    passed()


def beside_gloo_for_the_cpu():
    dist.init_process_group("cpu:gloo,cuda:mpi")
    tensor = torch.ones(1)
    dist.all_reduce(tensor)
    dist.all_reduce(tensor, group=dist.new_group(backend="mpi"))
    assert tensor == 4
    passed()


def many_elements():
    """More than an `int` can count, in each of the ways that they can travel."""
    rank, count = start(), 2**31 + 5
    tensor = torch.full((count,), rank + 1, dtype=torch.uint8)

    def expect(value):
        assert tensor.aminmax() == (value, value), value

    dist.all_reduce(tensor)
    expect(3)
    dist.broadcast(tensor.add_(rank), 1)
    expect(4)
    dist.recv(tensor, 0) if rank else dist.send(tensor.fill_(5), 1)
    expect(5)
    dist.all_reduce(tensor[:-1].view(torch.int32))
    tensor[-1] = 10
    expect(10)
    halves = tensor[:-1].chunk(2)
    dist.all_gather_into_tensor(tensor[:-1], halves[rank].fill_(10 + rank))
    assert [half.aminmax() for half in halves] == [(10, 10), (11, 11)]
    passed()


if __name__ == "__main__":
    for case in sys.argv[1:]:
        if dist.is_initialized():
            dist.destroy_process_group()
        globals()[case]()
