"""`reproduce` from a login node, on real Slurm."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("cluster")


def test_a_lock_file_is_rebuilt_and_proved_in_jobs(login):
    login.run("fetch")
    lock = max(login.kit.home.glob("test/runs/*/lock.json"))
    login.project.commit({"csrc/tensor.c": "#error The branch has moved."})
    result = login.kit.run("reproduce", lock, "--yes", "--json", wrapper=login.cluster.on()).json
    assert result["verdict"] == "works here", result
    assert list(Path(result["workspace"]).glob("workspace/test/jobs/*/*.out"))
    assert not list(login.kit.home.rglob("current"))
