"""What a frozen release offered still works, and what it stored opens whole."""

import importlib
import inspect
import json
import pkgutil
import signal
import subprocess
import sys
import tarfile

import pytest

import buildkit
from buildkit import errors
from buildkit.cli.tasks import TASKS
from buildkit.formats import Stored
from tests import components
from tests.compatibility import frozen
from tests.driver import ROOT
from tests.test_releases_kept import holds

pytestmark = pytest.mark.xdist_group("frozen")

RELEASES = ("6fd9fa2",)
#: The Python names in the manual. A string lists the positional and the keyword-only parameters.
PYTHON_NAMES = {
    "site.manifest.load_manifest": "site environ overrides *",
    "plan.plan.make_plan": "manifest environ *",
    "checks.diagnose.diagnose": "log extra_rules *",
    "pipeline.operations.build_site": "manifest environ options reporter *",
    "pipeline.operations.prove_build": "manifest environ reporter * build_id promote",
    "pipeline.operations.use_build": "manifest environ build_id *",
    "pipeline.operations.activation_for": "manifest environ reporter * build_id venv",
    "pipeline.options.BuildOptions": "* until force here offline trial promote skip",
    "pipeline.events.Reporter": "*",
}
FORMATS = (
    *("build-folder", "chain", "chain-settings", "compiled", "configured", "fetched", "holder"),
    *("inventory", "job", "lock", "night", "overlay", "packages", "pin", "record", "reproduction"),
    *("retirement", "run", "run-start", "source", "tree"),
)
FILES = (
    "payload/collector.py",
    "payload/backend/make_wheel.py",
    "payload/backend/torch_mpi_backend/hook.py",
    "checks/diagnose/shipped",
)


class Workspace:
    def __init__(self, release, folder, wheels):
        components.mpi("openmpi")
        self.folder, self.interface = folder, frozen.interface(release)
        self.kit, self._wrapper = frozen.restore(release, folder, wheels)

    def run(self, line, code=0):
        return self.kit.run(*line.split(), wrapper=self._wrapper, code=code)

    def python(self, activation, code):
        script = f'{self.run(activation).stdout}\npython -c "$1"'
        command = [*self._wrapper, "bash", "-ec", script, "bash", code]
        return subprocess.check_output(command, cwd=self.folder, env=self.kit.env, text=True)


@pytest.fixture(params=RELEASES)
def old(request, tmp_path, shared):
    return Workspace(request.param, tmp_path, shared / "frozen-wheels")


@pytest.mark.parametrize("release", RELEASES)
def test_its_tasks_and_flags_are_still_there(release):
    tasks = {task.name: task.get_arguments() for task in TASKS}
    for name, then in frozen.interface(release)["tasks"].items():
        takes_value = {flag.names[0]: flag.kind is not bool for flag in tasks[name]}
        for flag in then["flags"]:
            word, _, value = flag.lstrip("-").replace(" ", "=").partition("=")
            assert takes_value.get(word) == bool(value), f"{name} {flag}"
        assert [flag.name.upper() for flag in tasks[name] if flag.positional] == then["usage"]


@pytest.mark.parametrize("name", PYTHON_NAMES)
def test_the_documented_python_names_take_the_same_arguments(name):
    module, _, attribute = f"buildkit.{name}".rpartition(".")
    signature = inspect.signature(getattr(importlib.import_module(module), attribute))
    positional, keywords = (part.split() for part in PYTHON_NAMES[name].split("*"))
    signature.bind(*positional, **dict.fromkeys(keywords))


def test_the_documented_files_are_in_their_places():
    assert [name for name in FILES if not (ROOT / "buildkit" / name).exists()] == []


def test_the_exit_codes_that_no_recorded_command_gives():
    assert (errors.NotRunError.exit_code, errors.SiteBusyError.exit_code) == (69, 75)
    assert errors.Interrupted(signal.SIGTERM).exit_code == 143


def stored_classes():
    for module in pkgutil.walk_packages(buildkit.__path__, "buildkit."):
        if ".payload" not in module.name:
            importlib.import_module(module.name)
    classes = [Stored]
    for known in classes:
        classes += known.__subclasses__()
    return {known.FORMAT: known for known in classes if "FORMAT" in vars(known)}


@pytest.mark.parametrize("release", RELEASES)
def test_every_stored_value_survives_and_locks_keep_their_keys(release, tmp_path):
    frozen.unpack(release, tmp_path)
    classes, documents = stored_classes(), frozen.documents(tmp_path)
    assert {stored["format"] for stored in documents.values()} >= {
        f"buildkit-{name}" for name in FORMATS
    }
    for path, stored in documents.items():
        name, _ = stored.pop("format"), stored.pop("version")
        if name == "buildkit-notice":  # The tool sends this one, and never reads it.
            continue
        loaded = classes[name].load(path)
        assert holds(loaded.model_dump(mode="json"), stored), path
        if name == "buildkit-record":
            keys = (loaded.lock.compile_key, loaded.lock.build_key)
            assert keys == (stored["compile_key"], stored["build_key"]), path


def test_its_builds_can_be_listed_run_and_rolled_back_to(old):
    older = old.interface["older"]
    status = old.run("status --site test --json").json
    newer = status["current"]
    assert [(build["id"], build["state"], build["pinned_by"]) for build in status["builds"]] == [
        (newer, "proved", []),
        (older, "proved", ["root (paper)", "/srv/my-env"]),
    ]
    revision = "import torch; print(torch.revision)"
    assert old.python("env --site test", revision) == "7\n"
    assert old.python("env --site test --venv my-env", revision) == "1\n"

    changes = old.run(f"diff ticket.tar.gz home/test/builds/{older}/record.json", code=1).stdout
    assert all(build["commit"][:7] in changes for build in status["builds"])
    old.run("report --site test --days 99999")
    assert "This commit is broken" in (old.folder / "report.html").read_text()

    old.run("clean --site test --keep 0")
    old.run(f"use --site test --build {older}")
    assert old.python("env --site test", revision) == "1\n"


def test_its_bundle_and_its_offline_folder_give_the_same_source_again(old):
    with tarfile.open(old.folder / "ticket.tar.gz") as bundle:
        (member,) = (member for member in bundle if member.name.endswith("/record.json"))
        theirs = json.load(bundle.extractfile(member))["lock"]
    result = old.run("reproduce ticket.tar.gz --yes --rebuild --json --workspace again").json
    assert result["verdict"] == "works here", result
    assert {"theirs", "ours", "differences", "unmatched", "uses", "workspace"} <= result.keys()
    assert "return 7" in (old.folder / "again/source/csrc/tensor.c").read_text()
    (record,) = old.folder.glob("again/workspace/test/builds/*/record.json")
    ours = json.loads(record.read_text())["lock"]
    for part in ("patches", "build_packages", "run_packages"):
        assert holds(ours[part], theirs[part]), part

    packages = [f"{p['name']}=={p['version']}" for p in theirs["build_packages"]["packages"]]
    packages += [f"{p['name']}=={p['version']}" for p in theirs["run_packages"]["packages"]]
    download = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--dest"]
    subprocess.run([*download, old.folder / "carried-then/packages", *packages], check=True)
    (old.folder / "remote").rename(old.folder / "unreachable")
    old.kit.env["BUILDKIT_HOME"] = "/srv/air-gapped"
    (old.folder / "shared-wheels").rename(old.folder / "unshared")
    old.run("build --site test --offline --from carried-then --until patch")
    (source,) = old.folder.glob("air-gapped/test/trees/*/pytorch/csrc/tensor.c")
    assert "return 7" in source.read_text()


def test_its_commands_give_the_same_exit_codes_and_json_keys(old):
    for then in old.interface["commands"]:
        now = old.run(then["line"], code=then["exit"]).json
        keys = frozen.key_paths(now)
        # An empty list or a null says nothing about the keys that its entries would have.
        parents = {key.rpartition(".")[0] for key in keys} | {""}
        lost = [
            k for k in then["keys"].split() if k not in keys and k.rpartition(".")[0] in parents
        ]
        assert not lost, then["line"]
