"""Builds through real Slurm."""

import signal
from pathlib import Path

import pytest

from tests.cluster import wait_until

pytestmark = pytest.mark.xdist_group("cluster")


def test_a_compile_that_reaches_its_time_limit_ends_in_the_next_job(login):
    login.hold_the_compile()
    (login.kit.folder / "first-only").touch()
    first = login.run("build", "--detach", "--json").json["jobs"][1]["id"]
    login.cluster.run("head", "scontrol", "update", f"job={first}", "TimeLimit=1")
    built = login.run("status", "--follow", "--json").json
    assert built["current"] and sorted(built["proof"]["hosts"]) == ["n1", "n2"]
    states = {name: job["state"] for name, job in login.jobs().items()}
    assert states == {
        "check": "completed",
        "compile-1": "out of time",
        "compile-2": "completed",
        "compile-3": "not needed",
        "prove": "completed",
    }
    assert "TIMEOUT" not in login.cluster.run("head", "scontrol", "show", "job", first)
    compile_log = Path(built["logs"], "compile.log").read_text()
    assert compile_log.count("Building CXX object") == 1

    # With nothing changed only the proof is a job, and its script can be submitted by hand.
    again = login.run("build", "--json").json
    assert [job["name"] for job in again["jobs"]] == ["prove"] and again["id"] == built["id"]
    login.cluster.run("head", "sbatch", "--wait", login.jobs()["prove"]["script"])
    assert len(list(login.kit.home.glob("test/runs/*-proof-*/result.json"))) == 3

    program = ["python", "-c", "import os; print('rank', os.environ['RANK'], 'of 2'); exit(3)"]
    launch = login.run("launch", "--submit", "--nodes", "2", "--", *program, code=3)
    assert "2 ranks on n1" in launch.stdout and " of 2" in launch.stdout


def test_jobs_outlive_a_logout_hold_the_site_and_can_be_cancelled(login):
    login.hold_the_compile()
    hang_up = [*login.cluster.on(), "sh", "-c", 'echo $$ >pid; exec "$@"', "sh"]
    with login.kit.start("build", "--site", "test", wrapper=hang_up) as build:
        login.await_the_compile()
        pid = (login.kit.folder / "pid").read_text().strip()
        login.cluster.run("head", "sh", "-c", f"kill -HUP {pid}")
        assert "The jobs keep running" in build.communicate()[1]
    assert build.returncode == 128 + signal.SIGHUP
    jobs = login.jobs()
    assert (jobs["compile-1"]["state"], jobs["prove"]["state"]) == ("running", "waiting")
    assert jobs["prove"]["id"] in login.run("build", "--until", "fetch", code=75).stderr
    same = login.run("build", "--detach", "--json").json
    assert [job["id"] for job in same["jobs"]] == [job["id"] for job in jobs.values()]

    assert jobs["compile-1"]["id"] in login.run("cancel", "--json").json["cancelled"]
    assert login.queue() == []
    assert "(compile-1) was cancelled" in login.run("status", "--follow", code=143).stderr
    assert (login.kit.folder / "compiling").read_text() == "buildkit-compile-1\n"
    assert login.kit.status()["current"] is None
    login.run("build", "--until", "preflight")


def test_a_failed_compile_is_diagnosed_and_leaves_no_job_pending(login):
    login.project.edit("csrc/collectives.cpp", "#include", "#include <no_such_header.h>\n#include")
    login.site(scheduler={"partition": "debug"})
    login.run("build", "--detach", env={"SBATCH_PARTITION": "overruled-by-the-manifest"})
    wait_until(lambda: not login.queue(), "the chain to end unwatched", 600)
    result = login.run("status", "--follow", code=5)
    assert "compile failed" in result.stderr and "no_such_header.h" in result.stderr
    states = [job["state"] for job in login.jobs().values()]
    assert states == ["completed", "failed", "not needed", "not needed", "not needed"]


def test_a_check_that_fails_on_the_nodes_cancels_the_rest(login):
    with (
        login.cluster.covering("n1", "/usr/bin/mpicc.openmpi", "/bin/false"),
        login.cluster.covering("n1", "/usr/bin/scancel", "/bin/false"),
    ):
        login.run("build", "--detach")
        wait_until(lambda: not login.queue(), "Slurm to drop the dependent jobs", 600)
    result = login.run("status", "--follow", code=3)
    assert "preflight failed" in result.stderr and "mpicc.openmpi" in result.stderr
    assert not login.kit.tree().exists()


@pytest.mark.parametrize(
    ("scheduler", "words"),
    [
        ({"account": "${UNSET_ACCOUNT}"}, "Export UNSET_ACCOUNT, or add --account"),
        ({"prove": {"partition": "nowhere"}}, "nvalid partition"),
    ],
)
def test_what_the_scheduler_would_refuse_is_refused_before_the_fetch(
    kit, manifest, cluster, scheduler, words
):
    kit.site(manifest, scheduler={"kind": "slurm", **scheduler})
    result = kit.build(code=3, wrapper=cluster.on())
    assert words in result.stderr and result.step("fetch") is None
