"""The check of the hosts. `ssh` and `srun` are FAKES that run the real probe on this machine."""

import sys
from dataclasses import replace

import pytest

from buildkit.errors import PreflightError
from buildkit.launch.checks import check_hosts
from buildkit.launch.folder import launch_folder
from buildkit.launch.job import describe_job
from buildkit.launch.launchers import Launcher
from buildkit.launch.options import LaunchOptions
from buildkit.launch.placement import Placement
from buildkit.launch.runtime import open_runtime
from buildkit.site.manifest import load_manifest

SSH = """
while [ "$1" != -- ]; do shift; done
case $2 in
    down) echo 'No route to host' >&2; exit 255;;
    bare) echo 'BUILDKIT-HOST 0 no-python';;
    odd) sh -c "$3" | sed 's/"gpus":\\[\\]/"gpus":["A100","A100"]/';;
    away) sh -c "$3" | sed 's/"folder"/null/';;
    *) sh -c "$3";;
esac"""
#: It starts the ranks of only the first host.
SRUN = """
for script; do :; done
for rank in 0 1; do SLURM_PROCID=$rank SLURM_LOCALID=$rank sh "$script"; done
echo 'Node failure on b' >&2; exit 1"""


@pytest.fixture
def check(tmp_path):
    for name, body in (("ssh", SSH), ("srun", SRUN)):
        (tmp_path / name).write_text(f"#!/bin/sh{body}\n")
        (tmp_path / name).chmod(0o755)
    environ = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:/usr/bin:/bin"}
    manifest = load_manifest("vista", environ, ["gpu.vendor=none"])
    runtime = open_runtime(manifest, environ, LaunchOptions(dry_run=True))

    def run(placement):
        launcher, options = Launcher(str(tmp_path / "srun"), "srun"), LaunchOptions(cwd=tmp_path)
        with launch_folder([tmp_path]) as folder:
            job = describe_job(runtime, launcher, placement, folder, options)
            return check_hosts(replace(job, python=sys.executable), runtime, options)

    return run


def test_hosts_that_are_alike_each_give_a_report(check):
    reports = check(Placement(["localhost", "a"]))
    assert list(reports) == ["localhost", "a"]
    assert reports["a"]["sockets"] == reports["localhost"]["sockets"] != []


def test_one_error_names_every_host_that_fails_or_differs(check, tmp_path):
    with pytest.raises(PreflightError) as error:
        check(Placement(["odd", "a", "down", "bare", "away"]))
    assert error.value.message.splitlines() == [
        "down cannot be reached: No route to host.",
        f"bare lacks Python, {sys.executable}.",
        f"away lacks the working folder, {tmp_path}.",
        "odd has 2 x A100, but a has no GPU.",
    ]
    assert "known_hosts" in error.value.fix and "the same path" in error.value.fix


def test_in_a_job_a_silent_host_gets_the_launchers_words(check):
    with pytest.raises(PreflightError) as error:
        check(Placement(["a", "a", "b", "b"], allocated=["a", "b"]))
    assert error.value.message == "b did not answer: srun exited with status 1. Node failure on b."


def test_a_launch_needs_one_folder_that_it_can_write_to(tmp_path):
    (tmp_path / "file").touch()
    with launch_folder([tmp_path / "file", tmp_path / "own"]) as folder:
        assert folder.path.parent == tmp_path / "own"
    with pytest.raises(PreflightError, match="Cannot write"), launch_folder([tmp_path / "file"]):
        pass
