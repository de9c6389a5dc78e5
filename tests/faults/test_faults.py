"""After any fault `current` still works, and the same command finishes without cleaning by hand."""

import os
import random

import pytest

from buildkit.files import list_files
from tests.faults.trials import CAUSES, SIGNALS, victim_in

pytestmark = pytest.mark.xdist_group("faults")

_OPERATIONS = ("build", "first build", "nightly", "build", "use")
_FAULTS = (*SIGNALS, "SIGKILL", *CAUSES)


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    with victim_in(tmp_path_factory.mktemp("faults")) as victim:
        victim.moments("build")  # Also a second build, for `use` to switch to.
        yield victim


@pytest.mark.parametrize(
    ("operation", "fault", "step"),
    [("build", "SIGKILL", "install"), ("build", "full disk", "patch"), ("use", "SIGKILL", None)],
)
def test_a_few_kill_points(victim, operation, fault, step):
    assert victim.trial(1, operation, fault, step)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(210))
def test_seeded_kill_points(victim, seed, record_property):
    """Every operation meets every fault, at a random moment of a random step."""
    operation, fault = _OPERATIONS[seed % len(_OPERATIONS)], _FAULTS[seed % len(_FAULTS)]
    record_property("struck", [operation, fault, victim.trial(seed, operation, fault)])


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 9))]
)
def test_a_half_purged_workspace(victim, seed):
    chance = random.Random(seed)
    share = 0.5 if seed % 2 == 0 else 0.02
    for folder in (victim.home / "cache", victim.home / "test/trees"):
        for name in list_files(folder):
            if chance.random() < share:
                (folder / name).unlink()
    wanted = victim.push()
    victim.run("build")
    assert victim.revision() == wanted


@pytest.mark.parametrize("lost", ["record.json", "lib/*/site-packages/torch/lib/*.so"])
def test_a_damaged_build_with_a_truncated_wheel_is_reported_and_made_again(victim, lost):
    wanted = victim.push()
    damaged = victim.run("build", "--json").json["id"]
    wheels = list(victim.home.glob("cache/**/torch-*.whl"))
    assert wheels
    for file in [next((victim.home / "test/builds" / damaged).glob(lost)), *wheels]:
        os.truncate(file, file.stat().st_size // 2)
    states = {
        build["id"]: build["state"] for build in victim.run("status", "--json").json["builds"]
    }
    assert states[damaged] == "damaged"
    assert "damaged" in victim.run("smoke", "--build", damaged, code=None).stderr
    assert victim.run("build").step("compile") == "done"
    assert victim.current != damaged and victim.revision() == wanted


def test_ten_runs_at_once(victim):
    wanted = victim.push()
    before = set((victim.home / "test/builds").iterdir())
    runs = [victim.start("build") for _ in range(10)]
    ends = [(run.communicate()[1], run.returncode) for run in runs]
    assert {code for _, code in ends} == {0, 75}
    assert all("Another run holds this site" in said for said, code in ends if code)
    assert len(set((victim.home / "test/builds").iterdir()) - before) == 1
    assert victim.revision() == wanted
