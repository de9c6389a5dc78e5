"""Queues that do not move, and scripts that hold any text, on real Slurm."""

import json
import random
import sys

import pytest

from buildkit.errors import InputError
from buildkit.pipeline.jobs.scripts import job_script
from buildkit.process import Runner
from buildkit.schedulers import batch_system
from buildkit.schedulers.base import JobShape
from buildkit.site.scheduler import JobSettings
from tests.cluster import wait_until

pytestmark = pytest.mark.xdist_group("cluster")

_IMPATIENT = """
import json, os
from buildkit.errors import NotRunError
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.operations import build_site
from buildkit.pipeline.options import BuildOptions
from buildkit.site.manifest import load_manifest
options = BuildOptions(submit=True, queue_seconds=2)
try:
    build_site(load_manifest("test", os.environ), os.environ, options, Reporter())
except NotRunError as error:
    print(json.dumps(error.message))
"""


def test_jobs_that_cannot_start_are_cancelled(login):
    update = ("head", "scontrol", "update", "PartitionName=debug")
    try:
        login.cluster.run(*update, "State=DOWN")
        variables = [f"{name}={value}" for name, value in login.kit.env.items()]
        said = login.cluster.run("head", "env", *variables, sys.executable, "-c", _IMPATIENT)
        assert "did not start within 2 s" in json.loads(said)
        assert login.queue() == []

        login.run("build", "--detach")
        login.cluster.run(*update, "State=UP", "MaxTime=1")
        assert (
            "can never start: PartitionTimeLimit" in login.run("status", "--follow", code=3).stderr
        )
        assert login.queue() == []
        refused = login.run("build", code=3)
        assert "could never start" in refused.stderr and refused.step("fetch") is None
    finally:
        login.cluster.run(*update, "State=UP", "MaxTime=UNLIMITED")


def script_for(folder, comment, path):
    settings = JobSettings(options=[f"--comment={comment}"])
    shape = JobShape("text", settings, 60, 1, 1, folder / "job.out", wants_whole_nodes=False)
    body = 'printf "%s\\0" "$PWD" "$LD_LIBRARY_PATH"; scontrol show job "$SLURM_JOB_ID"'
    return job_script(batch_system("slurm", Runner({})), shape, {"LD_LIBRARY_PATH": path}, body)


def test_text_in_a_script_stays_text(cluster, tmp_path):
    pieces = [*"\"'\\$`#%;&|<>*?()[]{}!~ \té", "%j", "$(touch pwned)", " --nodes=2", "#SBATCH"]
    choose = random.Random(6).choices
    cases = []
    for number in range(12):
        name, comment, path = ("x" + "".join(choose(pieces, k=8)) + "x" for _ in range(3))
        folder = tmp_path / f"{number}{name}"
        folder.mkdir()
        (tmp_path / "job.sh").write_text(script_for(folder, comment, path))
        cluster.run("head", "sbatch", tmp_path / "job.sh")
        cases.append((folder, comment, path))
    wait_until(lambda: not cluster.run("head", "squeue", "--noheader"), "the jobs")
    for folder, comment, path in cases:
        assert [file.name for file in folder.iterdir()] == ["job.out"]
        where, variable, shown = (folder / "job.out").read_text().split("\0")
        assert (where, variable) == (str(folder), path)
        assert f"Comment={comment}" in shown and "NumNodes=1 " in shown

    with pytest.raises(InputError, match="line break"):
        script_for(tmp_path, "a\ntouch pwned", "")
