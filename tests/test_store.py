import json
import os
import subprocess
import sys

import pytest

from buildkit.errors import InputError, SiteBusyError
from buildkit.process import Runner
from buildkit.schedulers.allocation import Allocation
from buildkit.store.locks import LEASE_SECONDS, Holder, SiteLock

RUNNER = Runner({"PATH": "/nonexistent"})


def hold_elsewhere(path, *, silent_for, allocation=None):
    fields = {"boot": "b", "pid": 1, "group": 1, "started": 1, "tag": "1:1:"}
    Holder(host="another-node", allocation=allocation, **fields).save(path)
    os.utime(path, (0, path.stat().st_mtime - silent_for))


def test_a_holder_on_another_host_keeps_the_lock_until_it_falls_silent(tmp_path):
    path = tmp_path / "holder.json"
    hold_elsewhere(path, silent_for=60)
    with pytest.raises(SiteBusyError, match="another-node"), SiteLock(path, RUNNER):
        pass
    hold_elsewhere(path, silent_for=LEASE_SECONDS + 1)
    with SiteLock(path, RUNNER) as lock:
        lock.confirm()
    assert not path.exists()


def test_a_job_keeps_the_lock_while_the_scheduler_cannot_be_asked(tmp_path):
    path = tmp_path / "holder.json"
    job = Allocation(scheduler="slurm", job="42", nodes=1)
    hold_elsewhere(path, silent_for=10 * LEASE_SECONDS, allocation=job)
    with pytest.raises(SiteBusyError, match="job 42"), SiteLock(path, RUNNER):
        pass


def test_a_lost_lock_is_noticed_and_left_to_its_new_holder(tmp_path):
    path = tmp_path / "holder.json"
    with SiteLock(path, RUNNER) as lock:
        hold_elsewhere(path, silent_for=0)
        with pytest.raises(SiteBusyError, match="lost"):
            lock.confirm()
    assert Holder.load(path).host == "another-node"


def test_a_newer_format_is_refused_and_a_truncated_file_is_not_intact(tmp_path):
    path = tmp_path / "holder.json"
    hold_elsewhere(path, silent_for=0)
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text) | {"added_later": 1}))
    assert Holder.load(path).pid == 1
    path.write_text(text[:20])
    assert Holder.load_if_intact(path) is None
    path.write_text(json.dumps(json.loads(text) | {"version": 2}))
    with pytest.raises(InputError, match="version 2"):
        Holder.load_if_intact(path)


def test_long_output_goes_to_the_log_and_not_to_memory(tmp_path):
    log = tmp_path / "log"
    program = "import sys; sys.stdout.buffer.write(b'\\xff' * 20_000_000 + b'\\nlast\\n')"
    lines = []
    done = Runner({}, log).run([sys.executable, "-c", program], on_line=lines.append)
    assert log.stat().st_size > 20_000_000
    assert len(done.stdout) < 100_000
    assert lines[-1] == "last"
    assert len(lines[0]) < 200_000


def test_a_daemon_that_keeps_the_pipe_does_not_hold_up_the_step():
    done = Runner(os.environ).run(["sh", "-c", "sleep 600 & echo $!"], timeout=300)
    assert subprocess.run(["kill", done.stdout.strip()]).returncode == 0
