"""The pack for a borrowed GPU node. Apart from the slow rehearsal, it starts a FAKE buildkit."""

import hashlib
import json
import os
import platform
import runpy
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests import components
from tests.doctor.conftest import script, shared_library
from tests.driver import ROOT

RUN = ROOT / "scripts/gpu-node/run.py"
FAKE_BUILDKIT = """\
case "$*" in
    build*) mkdir -p home/test/builds/b1; touch home/test/builds/b1/record.json; echo '{"id": 1}' ;;
    *--full*) exec sleep 60 ;;
    smoke*) mkdir -p home/test/runs/r; echo a wrong sum >home/test/runs/r/smoke.log; exit 6 ;;
    bench*) echo "The ranks on box see no GPU." >&2; exit 7 ;;
esac"""


def run_pack(folder, *arguments, python=sys.executable, wrapper=()):
    command = [*wrapper, python, "gpu-node.pyz", *arguments]
    return subprocess.run(command, cwd=folder, check=False).returncode


def statuses(folder):
    parts = json.loads((folder / "gpu-node.json").read_text())["parts"]
    return {name: part["status"] for name, part in parts.items()}


def write_pack(folder, python):
    with zipfile.ZipFile(folder / "gpu-node.pyz", "w") as pack:
        pack.write(RUN, "__main__.py")
        pack.writestr("files.tar.gz", "")
        pack.writestr("target", f"Python {python} on {platform.machine()}")


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Its nvidia-smi is a FAKE, which lists no GPU."""
    write_pack(tmp_path, platform.python_version().rpartition(".")[0])
    script(tmp_path / "bin/nvidia-smi", "exit 6")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    unpacked = tmp_path / f"gpu-node-{hashlib.sha256().hexdigest()[:12]}"
    script(unpacked / "venv/bin/buildkit", FAKE_BUILDKIT)
    script(unpacked / "venv/bin/python", "echo 1 passed")
    for name in ("ready", "commit"):
        (unpacked / name).write_text("x")
    return tmp_path


def test_a_part_that_fails_or_hangs_does_not_stop_the_others(node):
    assert run_pack(node, "--minutes", "0.12") == 1
    passed = dict.fromkeys(["build", "tests", "gpt"], "passed")
    assert statuses(node) == passed | {"proof": "failed", "full": "timed out", "bench": "no GPU"}
    parts = json.loads((node / "gpu-node.json").read_text())["parts"]
    assert parts["build"]["json"] == {"id": 1}
    assert parts["proof"]["logs"] == {"smoke.log": "a wrong sum\n"}


def test_parts_that_run_alone_add_up_to_one_result(node):
    assert (run_pack(node, "gpt"), run_pack(node, "bench")) == (0, 7)
    assert statuses(node) == {"build": "passed", "gpt": "passed", "bench": "no GPU"}


def test_a_part_that_misses_a_gpu_that_is_there_has_failed(node):
    script(node / "bin/nvidia-smi", "echo 9.0")
    assert run_pack(node, "bench") == 1
    assert statuses(node)["bench"] == "failed"


def test_the_result_of_another_device_is_kept_apart(node):
    run_pack(node, "bench")
    on_gpu = (node / "gpu-node.json").read_text()
    run_pack(node, "gpt", "--device", "cpu")
    assert statuses(node) == {"build": "passed", "gpt": "passed"}
    assert [file.read_text() for file in node.glob("gpu-node.json.*")] == [on_gpu]


def test_a_pack_for_another_python_is_refused(node):
    write_pack(node, "3.9")
    assert run_pack(node) == 1
    assert "is for Python 3.9" in json.loads((node / "gpu-node.json").read_text())["error"]


def test_a_file_of_the_users_is_not_overwritten(node):
    (node / "gpu-node.json").write_text("[1]")
    assert run_pack(node) == 2
    assert (node / "gpu-node.json").read_text() == "[1]"


def test_a_library_works_after_its_prefix_has_moved(tmp_path):
    old = "/" + "padding-" * 60
    code = f'#include <stdio.h>\n__attribute__((constructor)) void f(void) {{ puts("{old}/etc"); }}'
    shared_library(tmp_path / "openmpi/lib.so", code)
    home = runpy.run_path(str(RUN))["move_prefix"](tmp_path, old.encode())
    said = subprocess.check_output(["true"], env=os.environ | {"LD_PRELOAD": f"{home}/lib.so"})
    assert said.decode() == f"{home}/etc\n"


@pytest.mark.slow
def test_the_rehearsal_gets_as_far_as_no_gpu(tmp_path):
    """The node has no network, and cannot see the folder that was packed, git or ccache."""
    components.root()
    python, packed = components.PREFIXES / "torch-cuda/bin/python", components.PREFIXES / "gpu-node"
    components.require(python.exists(), f"{python} (see docs/gpu-mpi.md)")
    subprocess.run([ROOT / "scripts/pack-for-gpu-node", packed], check=True)
    shutil.copy(packed / "gpu-node.pyz", tmp_path)
    hidden = [f"mount --bind /dev/null {shutil.which(name)}" for name in ("git", "ccache")]
    start = ["ip link set lo up", 'mount -t tmpfs none "$0"', *hidden, 'time "$@"']
    wrapper = ["unshare", "--net", "--mount", "bash", "-ec", "; ".join(start), packed]
    assert run_pack(tmp_path, "--minutes", "60", python=python, wrapper=wrapper) == 7
    found = statuses(tmp_path)
    assert found.pop("build") == "passed"
    assert found == dict.fromkeys(["proof", "full", "tests", "bench", "gpt"], "no GPU")
