"""The tutorials' commands, as they are written.

The first runs on real PyTorch as far as its cluster. To keep the rest cheap, their site `local` is
the FAKE torch in tests/standin, and their examples/train_gpt.py only starts its ranks.
"""

import pytest

from tests import components
from tests.driver import ROOT, Kit
from tests.launch.conftest import QUIET
from tests.manual.tutorial import Tutorial
from tests.nightly.login_node import login_node
from tests.projects import SKIP_PROBES, make_standin

_CLUSTER_SECTIONS = ("Describe your cluster", "Build and train on the cluster")
_START_RANKS = """\
import socket, torch.distributed as dist
dist.init_process_group("mpi")
print(f"rank {dist.get_rank()} of {dist.get_world_size()} on {socket.gethostname()}")
dist.destroy_process_group()
"""


def as_a_clone(kit):
    (kit.folder / "invoke").symlink_to(ROOT / "invoke")
    kit.env["HOME"] = str(kit.folder)
    return kit


@pytest.fixture(scope="module")
def standin(tmp_path_factory, shared):
    """One workspace for three tests, so that the stand-in is compiled once."""
    for name in ("cmake", "ninja", "g++"):
        components.program(name)
    kit = as_a_clone(Kit(tmp_path_factory.mktemp("tutorials")))
    (kit.home / "cache").mkdir(parents=True)
    for name in ("packages", "venvs"):
        (shared / name).mkdir(exist_ok=True)
        (kit.home / "cache" / name).symlink_to(shared / name)
    (kit.folder / "examples").mkdir()
    (kit.folder / "examples/train_gpt.py").write_text(_START_RANKS)
    manifest = {
        "source": {"git": make_standin(kit.folder / "remote").url, "ref": "main"},
        "mpi": components.mpi("openmpi"),
        "launch": {"env": QUIET},
        # Other users cannot enter pytest's folders.
        "doctor": {"skip": [*SKIP_PROBES["skip"], "permissions"]},
    }
    kit.site(manifest, name="local")
    return kit


@pytest.mark.xdist_group("real-torch")
def test_from_a_clone_to_training(real_build, tmp_path):
    donor, kit = real_build("openmpi").home, as_a_clone(Kit(tmp_path))
    (kit.folder / "examples").symlink_to(ROOT / "examples")
    (kit.home / "local").mkdir(parents=True)
    (kit.home / "local/packages").symlink_to((donor / "test/packages").resolve())
    (kit.home / "cache").symlink_to((donor / "cache").resolve())
    tutorial = Tutorial("first-build", kit)
    tutorial.follow([name for name in tutorial.sections if name not in _CLUSTER_SECTIONS])
    assert list(tmp_path.glob("my-env/lib/*/site-packages/einops"))


@pytest.mark.xdist_group("cluster")
def test_then_on_a_cluster(standin, cluster):
    tutorial = Tutorial("first-build", standin)
    tutorial.follow(_CLUSTER_SECTIONS[:1], wrapper=cluster.on())
    standin.run("fetch", "--site=cluster.yaml")  # Unlike a real login node, ours has no network.
    printed = tutorial.follow(_CLUSTER_SECTIONS[1:], wrapper=cluster.on())
    assert "rank 0 of 2 on n1" in printed and "rank 1 of 2 on n2" in printed


@pytest.mark.xdist_group("cluster")
def test_publishing_a_nightly_module(standin, tmp_path):
    tutorial = Tutorial("nightly-module", standin)
    prelude = f". {components.lmod()}/init/bash; APPS=$BUILDKIT_HOME"
    with login_node(tmp_path) as node:
        printed = tutorial.follow(tutorial.sections, wrapper=node.on, prelude=prelude)
        assert "\n30 2 * * * " in printed and b"buildkit" not in node.crontab
    assert "gcc/99" in (standin.folder / "report.html").read_text()


@pytest.mark.xdist_group("cluster")
def test_answering_a_ticket(standin):
    standin.run("build", "--site=local")
    as_root = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
    tutorial = Tutorial("ticket", standin)
    tutorial.follow(tutorial.sections, prelude=as_root)
