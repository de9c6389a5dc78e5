"""What an earlier release stored opens whole. CONTRIBUTING.md lists the releases."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.store.builds import Record
from buildkit.store.runs import RunResult
from tests import components
from tests.driver import ROOT

RELEASES = ("adce211",)
STORED = Path(__file__).with_name("data")


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("release", RELEASES)
def test_its_files_are_read_whole_and_keep_their_keys(release):
    for kind, name in ((RunResult, "result.json"), (Record, "record.json")):
        path = STORED / release / name
        loaded, header = kind.load(path), {"format": kind.FORMAT, "version": 1}
        assert holds(header | loaded.model_dump(mode="json"), json.loads(path.read_text()))
    assert loaded.lock.site.source.ref == "main"
    assert (loaded.lock.compile_key, loaded.lock.build_key) == (
        loaded.compile_key,
        loaded.build_key,
    )


@pytest.mark.parametrize("release", RELEASES)
def test_its_workspace_goes_on(kit, manifest, project, tmp_path, release):
    archive = subprocess.run(["git", "-C", ROOT, "archive", release], capture_output=True)
    components.require(archive.returncode == 0, "the project's git history")
    (tmp_path / "old").mkdir()
    subprocess.run(["tar", "-x", "-C", tmp_path / "old"], input=archive.stdout, check=True)
    main = "import sys; del sys.argv[1]; from buildkit.cli.program import main; main()"
    as_then = {"wrapper": [sys.executable, "-c", main], "env": {"PYTHONPATH": f"{tmp_path}/old"}}
    assert "is not a task" in kit.run("clean", code=2, **as_then).stderr
    old = kit.build("--json", **as_then).json["id"]
    kit.run("env", "--site", "test", "--venv", tmp_path / "mine", **as_then)

    (build,) = kit.status()["builds"]
    assert (build["state"], build["pinned_by"]) == ("proved", [str(tmp_path / "mine")])
    # That release did not record which outside files its compile read.
    upgraded = kit.build()
    assert upgraded.step("compile") == "done"
    assert f"Changed since build {old}:\n  buildkit's key: version 1 -> version 2" in upgraded.text
    assert kit.build().step("compile") == "reused"
    project.edit("csrc/tensor.c", "return INNER_REVISION", "return 7")
    kit.build()
    assert kit.shell("python -c 'import torch; print(torch.revision)'") == "7"
    kit.run("use", "--site", "test", "--build", old)
    kit.run("smoke", "--site", "test")
    kit.run("report", "--site", "test")
