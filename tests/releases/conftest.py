import os
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest

from benchmarks.releases import MANIFEST, fake_build, fake_proof, fake_run, step
from buildkit.site.layout import Layout
from buildkit.site.manifest import load_manifest
from buildkit.store.runs import now
from tests import components

SYSTEMS = ["lmod", "environment-modules"]


class FakeSite:
    """The site `test`, with FAKE builds: records and proofs, and no PyTorch."""

    def __init__(self, home):
        self.home, self.layout = home, Layout("test", home, home, None)
        self.env = {"BUILDKIT_HOME": str(home), "HOME": str(home / "user")}
        self.path = home / "test.yaml"
        home.mkdir(exist_ok=True)
        self.path.write_text(MANIFEST)

    def manifest(self, *overrides):
        return load_manifest(str(self.path), self.env, list(overrides))

    def build(self, name, days, state="proved", **manifest):
        run = fake_run(self.layout, "build", ago(days + 0.01), name)
        build = fake_build(self.layout, name, ago(days), run=run.id, **manifest)
        if state != "built":
            self.prove(name, days, passes=state == "proved")
        return build

    def prove(self, name, days, *, passes=True, promote="skipped"):
        steps = [step("smoke"), step("promote", promote)] if passes else [step("smoke", "failed")]
        proof = fake_proof({8: 1e-5}) if passes else None
        return fake_run(self.layout, "proof", ago(days), name, steps, proof)


def ago(days):
    return now() - timedelta(days=days)


@pytest.fixture
def site(tmp_path):
    return FakeSite(tmp_path / "home")


@pytest.fixture
def public():
    """A folder that other users can enter, unlike pytest's."""
    components.root()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def umask():
    """Sets the umask until the test ends."""
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def in_module_shell(system, script, *arguments, env=None, **options):
    """Runs bash from cron's environment, with that system's `module`."""
    home = components.lmod() if system == "lmod" else components.conda_prefix(system)
    done = subprocess.run(
        ["bash", "--norc", "-c", f". {home}/init/bash; set -e\n{script}", "bash", *arguments],
        env={"PATH": "/usr/bin:/bin", "HOME": "/nonexistent", **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=600,
        **options,
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode()
