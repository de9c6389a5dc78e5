"""A user's environment on a build, with the real pip and uv. The packages are small FAKES."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.errors import InputError, SourceError
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.operations import activation_for, use_build
from buildkit.pipeline.venvs import export_to_file, move_venv, restore_venv
from buildkit.releases.pins import pins_of
from buildkit.releases.repair import repair
from buildkit.releases.venv_export import ExportedVenv
from tests.driver import COMMAND
from tests.releases.conftest import FakeSite
from tests.releases.small_builds import python, small_build, wheel

pytestmark = pytest.mark.xdist_group("user-venvs")
BACKEND = {"build": {"strategy": "backend"}}
PYPI_TAG = "py3-none-manylinux_2_17_x86_64.manylinux_2_17_aarch64"
VERSION = "import torch; print(torch.version)"


class Centre:
    """Two builds, of which the second is current, and an index that is like PyPI."""

    def __init__(self, folder):
        self.site, self.index = FakeSite(folder / "home"), folder / "index"
        download = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "-qq",
            "--no-deps",
            "-d",
            folder,
            "pip",
        ]
        subprocess.run(download, check=True)
        (pip,) = folder.glob("pip-*.whl")
        self.old, self.new = (
            small_build(
                self.site,
                f"{version}-a",
                days,
                [wheel(folder, "torch", f"{version}+cpu"), Path(shutil.copy(pip, self.site.home))],
                **BACKEND,
            )
            for version, days in (("2.12.0", 2), ("2.13.0", 1))
        )
        for build in (self.old, self.new):
            use_build(self.site.manifest(), self.site.env, build.id)
        for torch, vision in (("2.13.0", "0.28.0"), ("2.14.0", "0.29.0")):
            wheel(self.index, "torch", torch)
            wheel(self.index, "torchvision", vision, requires=[f"torch=={torch}"], tag=PYPI_TAG)
        for name, needs in {"any": "torch", "newer": "torch>=2.14", "older": "torch<2.13"}.items():
            wheel(self.index, name, "1", requires=[needs])
        wheel(self.index, "vision_models", "1", requires=["torchvision"])
        self.env = self.site.env | {"PATH": f"{COMMAND.parent}:/usr/bin:/bin"}
        self.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.index), "UV_OFFLINE": "1"}
        self.env |= {"UV_FIND_LINKS": str(self.index), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def activation(self, venv=None, build=""):
        return activation_for(self.site.manifest(), self.env, Reporter(), build_id=build, venv=venv)

    def shell(self, script, venv=None, build="", code=0):
        command = ["bash", "-ec", self.activation(venv, build) + script]
        done = subprocess.run(command, env=self.env, cwd="/", capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def centre(tmp_path_factory):
    return Centre(tmp_path_factory.mktemp("centre"))


@pytest.mark.parametrize(
    "command", ["pip install any", "pip uninstall -y torch", "uv pip install any"]
)
def test_a_build_refuses_changes_and_says_what_to_do(centre, command):
    said = centre.shell(f"! python -m {command}" if command[0] == "p" else f"! {command}")
    assert "buildkit env --venv" in said
    assert repair(centre.new, centre.site.layout) is None
    assert "No module" in python(centre.new.prefix, "import any")


def test_a_builds_pip_still_installs_elsewhere(centre, tmp_path):
    centre.shell(f"pip install -q --no-deps --target {tmp_path} any")
    assert (tmp_path / "any").is_dir()


def test_uv_keeps_the_builds_torch(centre, tmp_path):
    venv = tmp_path / "my env"
    centre.shell("uv pip install any; ! uv pip install newer; ! uv pip install torchvision", venv)
    centre.shell("uv pip install --upgrade any torch", venv)
    assert python(venv, f"import any; {VERSION}") == "2.13.0+cpu"


@pytest.mark.parametrize("package", ["torch", "torchvision"])
def test_what_was_installed_past_the_constraints_is_caught_with_a_fix_that_works(
    centre, tmp_path, package
):
    venv = tmp_path / "env"
    centre.shell(f"unset UV_CONSTRAINT; uv pip install --no-deps --upgrade {package}", venv)
    said = python(venv, f"import {package}")
    assert f"buildkit: {venv} has" in said
    (fix,) = (line.rpartition(": ")[2] for line in said.splitlines() if "uninstall" in line)
    centre.shell(fix, venv)
    centre.shell("uv pip install any", venv)
    assert python(venv, VERSION) == "2.13.0+cpu"


def test_pip_refuses_what_would_not_fit_and_says_why(centre, tmp_path):
    venv = tmp_path / "env"
    assert "from build 2.13.0-a" in centre.shell("pip install newer", venv, code=1)
    for wanted in ("-q torchvision", "vision_models"):
        assert "torchvision to `extras`" in centre.shell(f"pip install {wanted}", venv, code=1)
    fitting = wheel(tmp_path, "torchvision", "0.28.0+cpu", requires=["torch==2.13.0"], tag=PYPI_TAG)
    centre.shell(f"pip install -q vision_models --find-links {fitting.parent}", venv)
    assert python(venv, "import torchvision; print(torchvision.version)") == "0.28.0+cpu"


def test_a_new_environment_is_made_on_the_loaded_build(centre, tmp_path):
    loaded = centre.env | {"BUILDKIT_BUILD": str(centre.old.prefix)}
    activation_for(centre.site.manifest(), loaded, Reporter(), venv=tmp_path / "env")
    assert python(tmp_path / "env", VERSION) == "2.12.0+cpu"


def test_an_environment_moves_to_current_with_its_packages_and_its_pin(centre, tmp_path):
    venv = tmp_path / "env"
    centre.shell("uv pip install any older", venv, centre.old.id)
    with pytest.raises(InputError, match=r"older needs torch<2\.13"):
        move_venv(centre.site.manifest(), centre.env, Reporter(), venv, "")
    assert python(venv, VERSION) == "2.12.0+cpu"
    script = (
        'uv pip uninstall older; eval "$(buildkit env --move)"; uv pip install any; uv pip list'
    )
    assert "2.13.0+cpu" in centre.shell(script, venv)
    assert python(venv, f"import any; {VERSION}") == "2.13.0+cpu"
    assert str(venv) in pins_of(centre.new) and str(venv) not in pins_of(centre.old)


def test_an_environment_whose_build_is_gone_can_move(centre, tmp_path):
    venv = tmp_path / "env"
    centre.activation(venv)
    mark = venv / "buildkit-overlay.json"
    mark.write_text(mark.read_text().replace("2.13.0-a", "gone"))
    with pytest.raises(InputError, match="gone") as error:
        centre.activation(venv)
    assert "--move" in error.value.fix
    move_venv(centre.site.manifest(), centre.env, Reporter(), venv, centre.old.id)
    assert python(venv, VERSION) == "2.12.0+cpu"


def test_one_file_restores_the_packages_on_the_same_build(centre, tmp_path):
    venv, copy, file = tmp_path / "env", tmp_path / "copy", tmp_path / "env.json"
    local = wheel(tmp_path, "local", "3")
    script = f"uv pip install older {local}; buildkit env --export {file}"
    assert f"able to read local @ {local.as_uri()}" in centre.shell(script, venv, centre.old.id)
    assert any("exported to" in pin for pin in pins_of(centre.old))
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))  # From a mail.
    wheel(centre.index, "older", "2")
    elsewhere = {name: value for name, value in centre.env.items() if name != "BUILDKIT_HOME"}
    restore = [COMMAND, "env", "--restore", file, "--venv", copy]
    assert str(copy) in subprocess.check_output(restore, env=elsewhere, text=True)
    versions = "import local, older, torch; print(local.version, older.version, torch.version)"
    assert python(copy, versions) == "3 1 2.12.0+cpu"


def test_a_restore_or_export_that_fails_leaves_nothing_and_replaces_nothing(centre, tmp_path):
    venv, copy, file = tmp_path / "env", tmp_path / "copy", tmp_path / "env.json"
    centre.activation(venv)
    file.write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        export_to_file(Reporter(), venv, file)
    with pytest.raises(InputError, match="not a complete exported"):
        ExportedVenv.read(file)
    file.unlink()
    export_to_file(Reporter(), venv, file)
    document = json.loads(file.read_text())

    def restore(folder=copy, **changes):
        file.write_text(json.dumps(document | changes))
        restore_venv(
            centre.site.manifest(), centre.env, Reporter(), folder, ExportedVenv.read(file)
        )

    with pytest.raises(InputError, match="not a complete exported"):
        restore(packages=["--target=/"])
    with pytest.raises(InputError, match="holds other files"):
        restore(venv)
    with pytest.raises(InputError, match="no proved build like"):
        restore(record=document["record"] | {"build_key": "another"})
    with pytest.raises(SourceError, match="absent"):
        restore(packages=["absent==1"])
    assert not list(copy.iterdir()) and str(copy) not in " ".join(pins_of(centre.new))
    assert python(venv, VERSION) == "2.13.0+cpu"


def test_a_build_that_is_gone_is_made_again_from_the_exported_commit(kit, manifest, project):
    first = kit.build("--json").json
    kit.run("env", "--site", "test", "--venv", "env")
    assert "+ask.for.it.in.extras" in (kit.folder / "env/constraints.txt").read_text()
    kit.run("env", "--venv", "env", "--export", "env.json")
    project.edit("csrc/tensor.c", "return INNER_REVISION", "return 2")
    shutil.rmtree(kit.home / "test")
    restore = ["env", "--restore", "env.json", "--venv", "copy"]
    assert "add --site" in kit.run(*restore, env={"BUILDKIT_SITE": "test"}, code=2).stderr
    assert first["id"] in kit.run(*restore, "--site", "test").stdout
    assert python(kit.folder / "copy", "import torch; print(torch.revision)") == "1"
