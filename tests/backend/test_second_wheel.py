"""A full build's second wheel. The stand-in gets a c10d header, and the tool a FAKE backend."""

import json
import shutil
import sys

import pytest

from buildkit.gpu.toolkit import Toolkit
from buildkit.pipeline.backend_wheel import with_driver_stubs
from buildkit.process import Runner
from buildkit.source.backend_choice import C10D_HEADER
from tests.doctor.conftest import shared_library
from tests.driver import ROOT
from tests.projects import STANDIN

REVISION = "python -c 'import torch_mpi_backend as b; print(b.revision, b.status()[\"backend\"])'"


@pytest.fixture
def payload(kit, manifest, project):
    """The backend's folder in a copy of the tool, which `kit` then runs."""
    tool = kit.folder / "tool"
    shutil.copytree(ROOT / "buildkit", tool / "buildkit")
    for name in ("sites", "patches"):
        (tool / name).symlink_to(ROOT / name)
    shutil.rmtree(payload := tool / "buildkit/payload/backend")
    shutil.copytree(STANDIN.with_name("standin-backend"), payload)
    kit.env["PYTHONPATH"] = str(tool)
    project.commit({C10D_HEADER: "#define C10D_REVISION 1\n"})
    project.edit("setup.py", '["lib/*.so"]', '["lib/*.so", "csrc/distributed/c10d/*.hpp"]')
    return payload


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def last_run(kit):
    return kit.status()["last_run"]


def test_it_is_kept_shared_and_repaired_and_never_costs_a_compile_of_torch(kit, manifest, payload):
    manifest["cache"] = {"wheels": str(kit.folder / "group")}
    kit.site(manifest)
    first = kit.build()
    assert "MPI backend compiled" in first.text
    assert last_run(kit)["backend"] == "buildkit"
    current = (kit.home / "test/current").resolve()
    record = json.loads((current / "record.json").read_text())
    assert record["backend_wheel"]["name"] == "torch-mpi-backend"

    (library,) = current.glob("lib/*/site-packages/torch_mpi_backend/C.so")
    library.unlink()
    assert "has been repaired" in kit.run("use", "--site=test", "--build", current.name).text
    assert kit.shell(REVISION) == "1 buildkit"

    guarded = kit.build("--set=build.backend=source", "--until=verify")
    assert (guarded.step("compile"), last_run(kit)["backend"]) == ("reused", "source")
    assert "MPI guard compiled" in guarded.text

    colleague = {"BUILDKIT_HOME": str(kit.folder / "colleague")}
    (kit.folder / "colleague/cache").mkdir(parents=True)
    (kit.folder / "colleague/cache/packages").symlink_to(kit.home / "cache/packages")
    taken = kit.build("--until=install", env=colleague)
    assert (taken.step("compile"), "MPI backend reused" in taken.text) == ("reused", True)

    replace_in(payload / "csrc/backend.cpp", "C10D_REVISION;", "C10D_REVISION + no_such_name;")
    failed = kit.build(code=5)
    assert (failed.step("compile"), "no_such_name" in failed.text) == ("reused", True)
    replace_in(payload / "csrc/backend.cpp", "no_such_name", "6")
    assert kit.build().step("compile") == "reused"
    assert kit.shell(REVISION) == "7 buildkit"
    changes = kit.run("diff", current / "record.json", "test:current", code=1).stdout
    assert "buildkit's backend sources" in changes

    for answer, words in (("source", "behind the guard answers"), ("", "told not to attach")):
        kit.site(manifest, launch={"env": {"FAKE_ANSWER": answer}})
        assert words in " ".join(kit.run("smoke", "--site=test", code=6).stderr.split())


def test_a_develop_build_keeps_its_tree_and_gets_the_wheel_again(kit, manifest, payload):
    kit.site(manifest, build={"install": "develop"})
    first = kit.build("--until=install", "--json").json
    (header,) = kit.home.glob(f"test/builds/*/src/pytorch/{C10D_HEADER}")
    header.write_text("#define C10D_REVISION 2\n")
    kit.site(manifest, build={"install": "develop", "backend": "source"})
    second = kit.build("--until=verify", "--json").json
    assert (second["id"], second["backend"]) == (first["id"], "source")
    assert kit.shell(REVISION, build=first["id"]) == "2 source"


def test_a_backend_that_does_not_suit_the_headers_stops_the_compile_early(kit, project, payload):
    project.commit({C10D_HEADER: "#define RENAMED 1\n", "torch/csrc/Module.cpp": "int binding;\n"})
    binding = """
        add_library(torch_python SHARED csrc/Module.cpp)
        target_include_directories(torch_python PRIVATE ..)
    """
    project.commit({"torch/CMakeLists.txt": binding})
    project.edit("CMakeLists.txt", "if(USE_MPI)\n", "add_subdirectory(torch)\nif(USE_MPI)\n")
    failed = kit.build(code=5)
    assert (failed.step("compile"), "C10D_REVISION" in failed.text) == ("failed", True)
    assert not list(kit.tree().glob("build/**/collectives.cpp.o"))

    project.commit({C10D_HEADER: "#define C10D_REVISION 1\n"})
    assert kit.build("--until=compile").step("compile") == "done"


def test_it_is_built_from_a_carried_folder_and_replayed_from_a_record(kit, project, payload):
    kit.run("fetch", "--site=test", "--to=carried", "--arch=x86_64")
    project.path.rename(away := project.path.with_name("away"))
    built = kit.build("--offline", "--from=carried", "--until=install", "--json").json
    assert built["backend"] == "buildkit"
    away.rename(project.path)

    # This is the record as the last release, which had no second wheel, would have written it.
    record = json.loads((kit.home / f"test/builds/{built['id']}/record.json").read_text())
    record["lock"] |= {"payload": None}
    del record["lock"]["backend"], record["lock"]["manifest"]["build"]["backend"]
    (kit.folder / "old.json").write_text(json.dumps(record))
    kit.run("reproduce", "old.json", "--yes", "--workspace=again", "--borrow", kit.home)
    (again,) = kit.folder.glob("again/workspace/test/builds/*/record.json")
    replayed = json.loads(again.read_text())
    assert (replayed["lock"]["backend"], replayed["backend_wheel"]) == (None, None)


def test_a_source_without_c10d_keeps_its_own_backend_and_is_told_so(kit, manifest):
    assert "without buildkit's guard" in " ".join(kit.build("--until=fetch").text.split())
    assert kit.last_lock()["backend"] is None
    refused = kit.build("--set=build.backend=buildkit", code=4)
    assert (C10D_HEADER in refused.stderr, refused.step("patch")) == (True, None)


def test_the_toolkits_stub_stands_in_for_a_missing_driver(tmp_path):
    """The stub is a FAKE: a toolkit's has the driver's soname, but not its file name."""
    shared_library(tmp_path / "lib64/stubs/libcuda.so", "int is_stub;")
    toolkit = Toolkit.model_construct(vendor="cuda", home=str(tmp_path))
    load = [sys.executable, "-S", "-c", "import ctypes; ctypes.CDLL('libcuda.so.1').is_stub"]
    assert not Runner({}).capture(load, check=False).ok
    assert with_driver_stubs(Runner({}), toolkit, tmp_path / "links").capture(load).ok
