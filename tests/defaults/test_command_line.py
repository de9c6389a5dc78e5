"""--json prints one document however a task ends, and every task has help."""

import json
import signal
import subprocess
import sys

import pytest

from tests.cluster import wait_until
from tests.driver import ROOT
from tests.servers import serving


@pytest.mark.parametrize("task", ["fetch", "nightly"])
def test_a_signal_still_gives_a_document(kit, manifest, tmp_path, task):
    with serving(tmp_path) as server:
        server.faults.append("hang")
        kit.site(manifest, source={"git": f"{server.url}/pytorch"})
        with kit.start(task, "--site", "test", "--json", env={"no_proxy": "*"}) as process:
            wait_until(lambda: server.asked, "the fetch to start", 300)
            process.send_signal(signal.SIGTERM)
            document = json.loads(process.communicate()[0])
    assert process.returncode == 143
    if task == "fetch":
        assert (document["exit"], document["error"]) == (143, "stopped by SIGTERM")


def test_a_wrong_flag_still_gives_a_document(kit):
    assert kit.run("status", "--json", "--sight", code=2).json["exit"] == 2


def test_a_task_without_flags_has_help():
    command = [sys.executable, ROOT / "tasks.py", "lint", "--help"]
    assert "Run ruff" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("missing", ["rich", "pydantic"])
def test_a_plain_invoke_without_our_packages_points_to_the_launcher(missing):
    code = f"import sys, invoke.main; sys.modules['{missing}'] = None; invoke.main.program.run()"
    command = [sys.executable, "-c", code, "plan", "--site", "vista"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
    assert done.stderr.endswith(" ./invoke plan --site vista\n")
