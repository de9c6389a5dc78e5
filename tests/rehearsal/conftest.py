"""Real PyTorch 2.6.0 as a local repository. `scripts/rehearse` sets up and runs these tests."""

import platform
import shutil
import subprocess

import pytest

from tests.projects import Repository


@pytest.fixture(scope="session")
def pytorch(tmp_path_factory):
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "trixie":
        pytest.skip("needs Debian 13: run scripts/rehearse")
    folder = tmp_path_factory.mktemp("source")
    subprocess.run(["apt-get", "source", "pytorch"], cwd=folder, capture_output=True, check=True)
    (tree,) = folder.glob("pytorch-2.6.0*/")
    shutil.rmtree(tree / ".pc")
    return Repository(tree)
