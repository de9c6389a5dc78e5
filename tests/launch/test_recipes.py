"""Runs the commands of docs/recipes.md, with real PyTorch."""

import argparse
import os
import re
import shutil

import pytest

from tests.backend.ranks import SHARED_CORES
from tests.driver import COMMAND, ROOT, output_of

pytestmark = pytest.mark.xdist_group("real-torch")
RECIPES = (ROOT / "docs/recipes.md").read_text()


def recipe(heading):
    return re.search(rf"(?s)## {heading}\n.*?```bash\n(.*?)```", RECIPES)[1]


@pytest.fixture
def run(real_build, tmp_path):
    """Runs a script in a folder that has a copy of the examples. Returns both outputs as one."""
    kit = real_build("openmpi")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    env = kit.env | SHARED_CORES | {"PATH": f"{kit.env['PATH']}:{COMMAND.parent}"}
    env |= {"PIP_NO_COMPILE": "0", "HF_HUB_OFFLINE": "1"}  # To pip, that 0 means --no-compile.

    def run(script, keys="", code=0):
        script = script.replace("--site local", "--site test").replace("~/", f"{tmp_path}/")
        return output_of(
            ["bash", "-ec", script], cwd=tmp_path, env=env, code=code, keys=keys, timeout=1800
        )

    return run


def trainer_recipe():
    """With the versions that the manual names."""
    pins = re.search(r"with transformers ([\d.]+) and accelerate ([\d.]*\d)", RECIPES).groups()
    pinned = "transformers=={} accelerate=={}".format(*pins)
    return recipe("Hugging Face's Trainer").replace("transformers accelerate", pinned)


def test_hugging_faces_trainer_learns_and_its_ranks_agree(run):
    said = run(trainer_recipe())
    losses = [float(loss) for loss in re.findall(r"'loss': '?([\d.]+)", said)]
    assert losses[-1] < 0.8 * losses[0], said
    assert "All 2 ranks hold the same weights (mpi)." in said


def test_a_debugger_stops_rank_1_inside_the_training(run):
    keys = "tbreak ranks_agree\ncontinue\np 'rank', dist.get_rank()\ncontinue\nquit\n"
    said = run(recipe("A debugger on any rank"), keys)
    assert "('rank', 1)" in said and "All 2 ranks hold the same weights" in said


def test_torchs_own_breakpoint_stops_the_rank_that_it_names(run):
    program = (
        "import torch.distributed as d; d.init_process_group('mpi'); d.breakpoint(1); print('on')"
    )
    launch = f'buildkit launch --site local --per-node 2 --stdin 1 -- python -c "{program}"'
    said = run(launch, "p 'rank', __import__('os').environ['RANK']\ncontinue\n")
    assert "('rank', '1')" in said and len(re.findall(r"(?m)\bon$", said)) == 2, said


@pytest.mark.slow
def test_nanogpt_on_a_cpu_learns_and_matches_gloo_bit_for_bit(run, tmp_path):
    if not (source := os.environ.get("BUILDKIT_TEST_NANOGPT")):
        pytest.skip("needs a clone of nanoGPT, named by $BUILDKIT_TEST_NANOGPT")
    shutil.copytree(source, tmp_path / "nanoGPT")
    # With this file in place, prepare.py downloads nothing.
    shutil.copy(argparse.__file__, tmp_path / "nanoGPT/data/shakespeare_char/input.txt")
    script = re.sub(r"git clone .*", "", recipe("nanoGPT on a CPU"))
    on_gloo = script[script.index("buildkit launch") :].replace("=mpi", "=gloo --out_dir=gloo")
    compare = """python -c 'import torch
ours, gloos = (torch.load(f"{out}/ckpt.pt")["model"] for out in ("out-shakespeare-char", "gloo"))
print("equal:", {torch.equal(ours[name], gloos[name]) for name in ours})'"""
    said = run(script + on_gloo + compare)
    first, last = map(float, re.findall(r"val loss ([\d.]+)", said)[:2])
    assert last < 0.7 * first and "equal: {True}" in said, said
