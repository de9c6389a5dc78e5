"""Runs the real `buildkit` command, in a folder and an environment of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from buildkit.machine.environment import pass_through
from buildkit.site.document import merge

ROOT = Path(__file__).resolve().parent.parent
COMMAND = Path(sys.executable).with_name("buildkit")


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    def step(self, name):
        """How the run reported a step: done, reused, failed and so on. None if it did not."""
        lines = [line.split() for line in self.text.splitlines() if line.startswith(f"{name} ")]
        return lines[-1][1] if lines else None


def output_of(command, *, code=0, keys="", **options):
    """Both outputs of a command as one text. `keys` is its input, and `code` its exit status."""
    options |= {"input": keys} if keys else {"stdin": subprocess.DEVNULL}
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == code, done.stdout
    return done.stdout


class Kit:
    """`home` is BUILDKIT_HOME. Manifests written with `site` are found by name."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.sites = folder / "sites"
        self.sites.mkdir(parents=True, exist_ok=True)
        self.env = {
            **pass_through(os.environ),
            # The tests' own Python first, so that it is the `python3` of every build.
            "PATH": f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}",
            "BUILDKIT_HOME": str(self.home),
            "BUILDKIT_SITES": str(self.sites),
            "XDG_CONFIG_HOME": str(folder / "config"),
        }

    def site(self, manifest, name="test", **changes):
        path = self.sites / f"{name}.yaml"
        path.write_text(yaml.safe_dump(merge(manifest, changes)))
        return path

    def start(self, *arguments, env=None, wrapper=()):
        return subprocess.Popen(
            [*wrapper, COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env={name: value for name, value in (self.env | (env or {})).items() if value},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, code=0, env=None, wrapper=(), stdin=None):
        """Asserts the exit code, unless `code` is None. A variable given as None is unset."""
        with self.start(*arguments, env=env, wrapper=wrapper) as process:
            stdout, stderr = process.communicate(stdin)
        result = Result(process.returncode, stdout, stderr)
        assert code is None or result.code == code, result.text
        assert "Traceback (most recent call last):\n  File" not in stderr, result.text
        return result

    def build(self, *arguments, **options):
        return self.run("build", "--site", "test", *arguments, **options)

    def status(self, site="test"):
        return self.run("status", "--site", site, "--json").json

    def shell(self, script, site="test", build=None):
        """Runs a bash script with a build activated, and returns what it printed."""
        activate = self.run("env", "--site", site, *(["--build", build] if build else [])).stdout
        done = subprocess.run(
            ["bash", "-ec", activate + script],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def tree(self, name="full-none"):
        return self.home / "test/trees" / name / "pytorch"

    def last_lock(self, site="test"):
        return json.loads(max(self.home.glob(f"{site}/runs/*/lock.json")).read_text())
