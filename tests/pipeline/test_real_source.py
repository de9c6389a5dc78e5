"""The steps up to configure on real PyTorch 2.6.0. They need Debian 13: see docs/rehearsals.md."""

import json
import platform
import re
import shutil
from pathlib import Path

import pytest

from buildkit.files import list_files
from buildkit.source.snapshots import content_digest
from tests import components

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _debian_13():
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "trixie":
        pytest.skip("needs Debian 13 with PyTorch's build dependencies")


def compile_commands(tree):
    entries = json.loads((tree / "build/compile_commands.json").read_text())
    return {entry["file"]: entry["command"] for entry in entries}


def test_hipify_twice_gives_the_same_tree(kit):
    components.program("hipcc")
    kit.site({"extends": "debian"}, gpu={"vendor": "rocm", "archs": "gfx90a"})
    tree, digests = kit.tree("full-rocm"), []
    for _ in range(2):
        shutil.rmtree(tree.parent, ignore_errors=True)
        assert kit.build("--until", "hipify").step("hipify") == "done"
        digests.append(content_digest(tree, list_files(tree)))
    assert digests[0] == digests[1]
    assert (tree / "c10/hip/impl/hip_cmake_macros.h.in").is_file()
    assert kit.build("--until", "hipify").step("hipify") == "reused"


def test_configure_takes_mpich_while_open_mpi_is_the_default(kit):
    assert Path(components.program("mpicc")).resolve().name == "opal_wrapper"
    kit.site({"extends": "debian"}, mpi=components.mpi("mpich"))
    kit.build("--until", "configure")
    commands = compile_commands(kit.tree())
    assert "MPICH_VERSION" in (kit.tree().parent / "mpi-include/mpi.h").read_text()
    assert not [command for command in commands.values() if "/mpich" in command]
    rules = (kit.tree() / "build/build.ninja").read_text()
    assert "libmpich.so" in rules
    assert "openmpi" not in rules

    kit.site({"extends": "debian"})
    kit.build("--until", "configure")
    assert "libmpich.so" not in (kit.tree() / "build/build.ninja").read_text()
    assert compile_commands(kit.tree()) == commands


def test_an_unusable_mpi_stops_the_build_at_configure(kit):
    """MPICH's header over a library that is cut short, with `doctor` told not to look."""
    home = kit.folder / "mpi"
    (home / "bin").mkdir(parents=True)
    (include,) = Path("/usr/include").glob("*/mpich")
    (home / "libmpi.so").write_bytes(
        next(Path("/usr/lib").glob("*/libmpich.so")).read_bytes()[:999]
    )
    (home / "bin/mpirun").symlink_to(components.program("mpirun.mpich"))
    for name in ("mpicc", "mpicxx"):
        (home / "bin" / name).write_text(f"#!/bin/sh\necho cc -I{include} -L{home} -lmpi\n")
        (home / "bin" / name).chmod(0o755)
    kit.site({"extends": "debian"}, mpi={"cc": "mpicc", "home": str(home)})
    checks = kit.run("doctor", "--site", "test", "--json", code=3).json["checks"]
    skips = [f"--skip={check['name']}" for check in checks if check["status"] == "fail"]
    result = kit.build(*skips, code=5)
    assert "MPI came out off" in result.stderr
    assert result.step("compile") is None


def test_debians_gloo_is_named_for_bringing_open_mpi_beside_mpich(kit):
    kit.site({"extends": "debian"}, mpi=components.mpi("mpich"), build={"env": {"USE_GLOO": 1}})
    result = kit.build(code=5)
    assert result.step("configure") == "failed"
    assert re.search(r"libgloo\.so needs /\S+/libmpi\.so\.40", result.stderr)
    assert "USE_GLOO: 0" in result.stderr
