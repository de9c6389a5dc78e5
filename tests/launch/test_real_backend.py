"""`launch` with real PyTorch and buildkit's MPI backend."""

import signal

import pytest

from tests.backend.ranks import SHARED_CORES

pytestmark = pytest.mark.xdist_group("real-torch")

#: Rank 1 exits with a failure at once. Rank 0 takes longer than the backend would wait by itself.
SLOW_SAVER = """\
import signal, sys, time, torch.distributed as dist
dist.init_process_group("mpi")
stops = []
signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
dist.barrier()
print("up")
while not stops:
    time.sleep(0.05)
if dist.get_rank() == 0:
    time.sleep(9)
    print("saved")
sys.exit(143)
"""


def test_a_rank_that_exits_first_does_not_cut_the_others_grace_short(real_build):
    arguments = ("launch", "--site", "test", "--per-node", 2, "--skip-checks")
    kit = real_build("openmpi")
    with kit.start(*arguments, "--", "python", "-c", SLOW_SAVER, env=SHARED_CORES) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["up\n"] * 2, process.stderr.read()
        process.send_signal(signal.SIGTERM)
        stdout, stderr = process.communicate(timeout=90)
    assert (stdout, process.returncode) == ("saved\n", 143), stderr
