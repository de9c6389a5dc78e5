"""PBS, against a FAKE of its commands."""

import ast
import sys
from pathlib import Path

import pytest

from buildkit.process import Runner
from buildkit.schedulers import batch_system


@pytest.fixture
def pbs(kit):
    folder = kit.folder / "pbs"
    folder.mkdir()
    for name in ("qsub", "qstat", "qdel", "mom"):
        source = Path(__file__).with_name("fake_pbs.py").read_text()
        (folder / name).write_text(f"#!{sys.executable} -IS\n{source}")
        (folder / name).chmod(0o755)
    kit.env["PATH"] = f"{folder}:{kit.env['PATH']}"
    return folder


def test_a_chain_passes_through_the_compile_job_that_it_does_not_need(kit, manifest, pbs):
    options = ["-l", "filesystems=home:eagle"]
    kit.site(manifest, scheduler={"kind": "pbs", "compile_jobs": 2, "options": options})
    refused = kit.build(code=3)
    assert "--account" in refused.stderr and refused.step("fetch") is None

    built = kit.build("--account", "physics", "--json").json
    assert built["current"]
    ids = {job["name"]: job["id"] for job in built["jobs"]}
    asked = {name: ast.literal_eval((pbs / f"{i}.asked").read_text()) for name, i in ids.items()}
    assert asked["compile-1"]["-W"] == [f"depend=afterok:{ids['check']}"]
    assert asked["prove"]["-W"] == [f"depend=afterany:{ids['compile-2']}"]
    assert asked["prove"]["-A"] == ["physics"]
    assert {"select=2:mpiprocs=1", "walltime=00:20:00", options[1]} < set(asked["prove"]["-l"])
    assert (pbs / f"{ids['prove']}.mark").read_text() == ""  # Or Ctrl-C here would end the job.
    assert "\nunset NCPUS" in next(kit.home.glob("test/jobs/*/compile-1.sh")).read_text()
    assert "not needed" in next(kit.home.glob("test/jobs/*/compile-2.out")).read_text()


@pytest.mark.parametrize(
    ("attributes", "state"),
    [
        ("job_state = Q; comment = Not Running: Insufficient amount of resource", "queued"),
        ("job_state = Q; comment = Can Never Run: Insufficient amount of resource", "stuck"),
        ("job_state = H; depend = afterok:1.pbs01@pbs01", "waiting"),
        ("job_state = E", "running"),
        ("job_state = M; substate = 94", "queued"),
        ("job_state = M; substate = 92", "gone"),
        ("job_state = F", "cancelled"),
        ("job_state = F; Exit_status = 271", "cancelled"),
        ("job_state = F; Exit_status = -29", "out of time"),
        ("job_state = F; Exit_status = -27", "failed"),
        ("job_state = F; Exit_status = -14", "lost"),
    ],
)
def test_states(pbs, attributes, state):
    (pbs / "2.pbs01.state").write_text("".join(f"    {a}\n" for a in attributes.split("; ")))
    batch = batch_system("pbs", Runner({"PATH": str(pbs)}))
    assert batch.states(["2.pbs01"])["2.pbs01"].state == state
