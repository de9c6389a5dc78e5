"""The whole pipeline on the stand-in project, when all goes well."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests import components
from tests.projects import use_scikit_build

IMPORT = 'python -c "import torch; print(torch.revision, torch.__file__)"'


def record(build):
    return json.loads(Path(build["prefix"], "record.json").read_text())


def test_a_build_is_proved_promoted_and_never_compiled_twice(kit, manifest, project):
    project.edit("CMakeLists.txt", "MPI_CXX_SKIP_MPICXX ON", "MPI_CXX_SKIP_MPICXX OFF")
    kit.site(manifest, doctor={"skip": []})
    first = kit.build("--json").json
    assert first["current"]
    assert first["proof"]["placement"] == "one node"
    assert set(first["proof"]["seconds"]) == {"8", str(64 * 2**20)}
    assert first["lacks"] == ["BLAS"]
    assert kit.shell(IMPORT).startswith(f"1 {first['prefix']}/")
    logs = {log.stem for log in Path(first["logs"]).glob("*.log")}
    assert {"fetch", "configure", "compile", "install", "verify", "smoke"} <= logs
    assert [s["path"] for s in record(first)["lock"]["source"]["submodules"]] == [
        "third_party/outer",
        "third_party/outer/third_party/inner",
    ]

    # None of this shapes the wheel.
    conda = kit.folder / "conda"
    (conda / "bin").mkdir(parents=True)
    for name in ("python3", "gcc", "cmake"):
        (conda / "bin" / name).symlink_to("/bin/false")
    stray = {"USE_MPI": "0", "CXXFLAGS": "-broken", "PYTHONPATH": str(project.path)}
    stray |= {"CONDA_PREFIX": str(conda), "PATH": f"{conda}/bin:{kit.env['PATH']}"}
    kit.site(manifest, build={"jobs": 1}, launch={"env": {"A": "b"}})
    again = kit.build(env=stray | {"no_proxy": "secret.example"})
    assert (again.step("compile"), again.step("smoke")) == ("reused", "done")
    # The ranks describe their torch, so no other process imports it.
    proof = max(kit.home.glob("test/runs/*-proof-*"))
    assert "libmpi.so" in json.loads((proof / "result.json").read_text())["steps"][1]["detail"]
    logs = "".join(log.read_text() for log in proof.parent.glob("*/*.log"))
    assert logs.count("describe_torch.py") == 1
    second = next(Path("/usr/lib").glob("*/libmpich.so.12")).resolve()
    # Loaded after the build's own MPI, so the ranks still sum correctly.
    preload = f"{record(first)['lock']['toolchain']['mpi']['library']}:{second}"
    refused = kit.run("smoke", "--site=test", f"--set=launch.env.LD_PRELOAD={preload}", code=6)
    assert f"torch loads {second} beside" in refused.stderr
    assert [(b["id"], b["state"]) for b in kit.status()["builds"]] == [(first["id"], "proved")]
    assert not any("secret.example" in f.read_text() for f in kit.home.glob("test/runs/*/*.json"))

    # A purged build is noticed, and made again from the kept wheel.
    next(Path(first["prefix"]).rglob("libtorch_cpu.so")).unlink()
    assert kit.status()["builds"][0]["state"] == "damaged"
    mended = kit.build()
    assert (mended.step("compile"), mended.step("install")) == ("reused", "done")
    assert kit.status()["current"] == first["id"] + "-2"

    # Releases need nothing from the workspace.
    shutil.rmtree(kit.home / "test/trees")
    shutil.rmtree(kit.home / "cache")
    kit.run("smoke", "--site", "test")


def test_only_the_first_build_of_a_toolchain_is_imported_apart_from_the_ranks(
    kit, manifest, project
):
    on_ranks = "the ranks check torch and its MPI"
    assert on_ranks not in kit.build().text
    project.edit("csrc/tensor.c", "return INNER_REVISION", "return 2")
    second = kit.build().text
    assert on_ranks in second
    assert "torch 0+fake loads" in second


def test_current_moves_only_on_request_after_an_override(kit, manifest, project):
    project.commit({"torch/retired.py": ""})
    first = kit.build("--json").json
    untouched = (kit.tree() / "csrc/collectives.cpp").stat().st_mtime_ns
    project.commit({"torch/retired.py": None})
    commit = project.edit("csrc/tensor.c", "return INNER_REVISION", "return 2")

    trial = kit.build("--ref", commit, "--json").json
    assert not trial["current"]
    assert kit.shell(IMPORT).startswith("1 ")
    assert kit.shell(IMPORT, build=trial["id"]).startswith("2 ")
    assert not list(Path(trial["prefix"]).rglob("retired.py"))
    assert (kit.tree() / "csrc/collectives.cpp").stat().st_mtime_ns == untouched

    assert kit.run("smoke", "--site", "test", "--build", trial["id"]).step("promote") == "skipped"
    kit.run("smoke", "--site", "test", "--build", trial["id"], "--promote")
    assert kit.status()["current"] == trial["id"]
    kit.run("use", "--site", "test", "--build", first["id"])
    assert kit.run("smoke", "--site", "test", "--json").json["id"] == first["id"]


def test_the_manifests_mpi_wins_over_the_default_one(kit, manifest):
    """MPICH by a module, from cron's environment, in a prefix without mpiexec, and with Open MPI
    as the system's default and as every hint that CMake reads."""
    components.lmod()
    prefix = kit.folder / "mpich"
    (prefix / "bin").mkdir(parents=True)
    for name in ("mpicc", "mpicxx"):
        (prefix / "bin" / name).symlink_to(components.program(f"{name}.mpich"))
    (open_mpi,) = Path("/usr/lib").glob("*/openmpi")
    (kit.sites / "modules").mkdir()
    (kit.sites / "modules/site-mpi").write_text(
        f"#%Module\nsetenv SITE_MPI {prefix}\nsetenv MPI_ROOT /usr\n"
        f"prepend-path CMAKE_PREFIX_PATH {open_mpi}\n"
    )
    kit.site(
        manifest,
        doctor={"skip": []},
        modules=["use modules", "site-mpi"],
        mpi={"cc": None, "home": "${SITE_MPI}"},
        launch={"launcher": components.program("mpirun.mpich")},
    )
    result = kit.build(env={"PATH": "/usr/bin:/bin"})
    assert "libmpich.so" in result.text
    cache = (kit.tree() / "build/CMakeCache.txt").read_text()
    assert "openmpi/include" not in cache
    assert kit.shell("echo $SITE_MPI") == str(prefix)


def test_a_scikit_build_core_tree_stops_after_configure_and_then_builds(kit, manifest, project):
    use_scikit_build(project)
    kit.build("--until", "configure")
    pinned = {package["name"] for package in kit.last_lock()["run_packages"]["packages"]}
    assert pinned == {"six", "setuptools", "pip"}  # Computed, and without the developers' tools.
    assert (kit.tree() / "build/build.ninja").exists()
    assert not list(kit.tree().rglob("libtorch_cpu.so"))
    result = kit.build()
    assert (result.step("configure"), result.step("promote")) == ("reused", "done")


def test_a_develop_install_owns_its_tree_and_keeps_edits(kit, manifest):
    kit.site(manifest, build={"install": "develop"})
    build = kit.build("--json").json
    assert not build["current"]
    source = Path(build["prefix"], "src/pytorch/csrc/tensor.c")
    source.write_text(source.read_text().replace("return INNER_REVISION", "return 7"))
    Path(build["prefix"], "src/build.json").unlink()  # The first release wrote none.
    assert kit.build("--json").json["id"] == build["id"]
    kit.run("use", "--site", "test", "--build", build["id"])
    assert kit.shell(IMPORT) == f"7 {build['prefix']}/src/pytorch/torch/__init__.py"
    assert "M csrc/tensor.c" in kit.shell(f"git -C {source.parent.parent} status --short")


def test_a_fetched_site_builds_without_its_remote(kit, manifest, project):
    assert "fetch" in kit.build("--offline", code=4).stderr
    kit.run("fetch", "--site", "test")
    shutil.rmtree(project.path.parent)
    kit.build("--offline", "--until", "compile", env={"PIP_INDEX_URL": "file:///nonexistent"})


def test_hipify_has_its_own_tree_and_never_meets_its_own_output(kit, manifest, project):
    components.program("hipcc")
    kit.build("--until", "patch")
    kit.site(manifest, gpu={"archs": "gfx90a"})
    for _ in range(2):
        assert kit.build("--until", "hipify").step("hipify") == "done"
        assert kit.build("--until", "hipify").step("hipify") == "reused"
        assert (kit.tree("full-rocm") / "csrc/collectives.cpp").read_text().count("hipified") == 1
        project.commit({"news": os.urandom(4).hex()})
    assert not (kit.tree() / "csrc/kernel.hip").exists()


def test_the_plans_script_builds_and_proves_without_the_tool(kit, manifest):
    patch = kit.sites / "it's.patch"
    patch.write_text("--- a/version.txt\n+++ b/version.txt\n@@ -1 +1 @@\n-2.8.0a0\n+2.8.1\n")
    launcher = {"launcher": components.program("mpirun.mpich")}
    kit.site(manifest, mpi=components.mpi("mpich"), launch=launcher, patches=str(patch))
    script = kit.run("plan", "--site", "test", "--script").stdout
    env = kit.env | {"GIT_ALLOW_PROTOCOL": "file"}
    done = subprocess.run(["bash", "-c", script], cwd=kit.folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(kit.folder.glob("pytorch-build.*/wheel/torch-2.8.1-*.whl"))
