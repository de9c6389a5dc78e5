"""Each step made to fail in turn: the exit code, what the user is told, and `current`."""

import shutil
import signal
import time
from pathlib import Path

import pytest

from buildkit.process import start_time
from tests import components


def test_each_step_fails_with_its_own_code_and_current_stays(kit, manifest, project):
    good = kit.build("--json").json["id"]

    def fails(step, code, *words):
        result = kit.build(code=code)
        assert result.step(step) == "failed"
        for word in (*words, f"{step}.log", "buildkit build --site test"):
            assert word in result.stderr
        assert kit.status()["current"] == good
        kit.site(manifest)

    kit.site(manifest, mpi={"cc": None, "home": "${NO_MPI}"}, compilers={"cxx": "no-such-c++"})
    fails("preflight", 3, "${NO_MPI}", "no-such-c++")

    kit.site(manifest, source={"ref": "absent"})
    fails("fetch", 4, "no branch, tag or commit `absent`")

    patch = kit.sites / "stale.patch"
    patch.write_text("--- a/csrc/tensor.c\n+++ b/csrc/tensor.c\n@@ -1 +1 @@\n-1.0\n+1.1\n")
    kit.site(manifest, patches="stale.patch")
    fails("patch", 4, "stale.patch", "hunk 1 of csrc/tensor.c")

    project.edit("CMakeLists.txt", "csrc/tensor.c", "csrc/absent.c")
    fails("configure", 5, "absent.c")
    project.edit("CMakeLists.txt", "csrc/absent.c", "csrc/tensor.c")

    project.edit("csrc/tensor.c", "return INNER_REVISION", "return undeclared")
    fails("compile", 5, "undeclared")
    project.edit("csrc/tensor.c", "return undeclared", "return INNER_REVISION")

    project.edit("setup.py", "=install_requires", '=[*install_requires, "undeclared-need"]')
    fails("fetch", 4, "undeclared-need")
    project.edit("setup.py", ', "undeclared-need"]', ",] + []")

    project.edit("csrc/collectives.cpp", "MPI_SUM", "MPI_MAX")
    fails("smoke", 6, "wrong sum for 8 bytes")
    wrong = kit.status()["builds"][0]
    assert wrong["state"] == "failed"
    refusal = kit.run("use", "--site", "test", "--build", wrong["id"], code=2)
    assert "only a proved build" in refusal.stderr


def test_a_failing_hipify_leaves_no_tree(kit, manifest, project):
    components.program("hipcc")
    kit.site(manifest, gpu={"archs": "gfx90a"})
    project.commit({"csrc/kernel.cu": None})
    assert kit.build("--until", "hipify", code=4).step("hipify") == "failed"
    assert not kit.tree("full-rocm").exists()


def test_an_mpi_that_cmake_drops_stops_the_build_at_configure(kit, manifest, project):
    project.edit("CMakeLists.txt", "find_package(MPI)", "find_package(MPI 99)")
    result = kit.build(code=5)
    assert "MPI came out off" in result.stderr
    assert result.step("compile") is None
    assert kit.build(code=5).step("configure") == "failed"


def test_a_proof_needs_the_right_library_two_ranks_and_an_end(kit, manifest):
    kit.build("--until", "install")
    assert kit.status()["builds"][0]["state"] == "built"

    def smoke(*settings):
        overrides = [word for setting in settings for word in ("--set", setting)]
        return kit.run("smoke", "--site", "test", *overrides, code=6).stderr

    components.mpi("mpich")
    other = next(Path("/usr/lib").glob("*/libmpich.so.12")).resolve()
    assert f"torch loads {other}" in smoke(f"launch.env.LD_PRELOAD={other}")
    assert "rank 0 of 1 and rank 0 of 1" in smoke("launch.launcher=mpirun.mpich")

    # A launcher that hangs, as one does while it waits for an unreachable node.
    hanging = kit.folder / "mpirun"
    pid_file = kit.folder / "pid"
    script = f'[ "$1" = --version ] && exit; setsid sleep 600 & echo $! >{pid_file}; wait'
    hanging.write_text(f"#!/bin/sh\n{script}\n")
    hanging.chmod(0o755)
    assert "within 2 s" in smoke(f"launch.launcher={hanging}", "launch.timeout=2")
    assert start_time(int(pid_file.read_text())) is None

    assert kit.status()["current"] is None
    assert kit.run("smoke", "--site", "test").step("promote") == "done"


def test_a_gpu_site_without_a_gpu_is_built_but_not_proved(kit, manifest, project):
    components.program("nvcc")
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine has a GPU")
    manifest |= {"gpu": {"archs": "sm_90"}, "build": {"env": {"USE_NCCL": 0}}}
    kit.site(manifest, doctor={"skip": []})
    result = kit.build(code=7)
    kit.site(manifest)
    status = kit.status()
    (build,) = status["builds"]
    assert (status["current"], build["state"]) == (None, "built")
    assert result.step("verify") == "done"
    assert f"buildkit smoke --site test --build {build['id']}" in result.stderr
    kit.run("smoke", "--site", "test", code=7)

    project.edit("CMakeLists.txt", "$ENV{TORCH_CUDA_ARCH_LIST}", "8.0")
    assert "architectures are sm_80, not sm_90" in kit.build(code=5).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_build_leaves_no_child_and_resumes(kit, manifest, project, number):
    gate, pid_file = kit.folder / "go-on", kit.folder / "pid"
    wait = f"echo $$ >{pid_file}; until [ -e {gate} ]; do sleep 1; done"
    project.commit({"wait.sh": wait})
    target = "add_custom_target(wait ALL sh ${CMAKE_SOURCE_DIR}/wait.sh)\n"
    project.edit("CMakeLists.txt", "if(USE_MPI)\n", f"{target}if(USE_MPI)\n")
    with kit.start("build", "--site", "test") as build:
        while not (pid_file.exists() and pid_file.read_text()):
            assert build.poll() is None, build.communicate()
            time.sleep(0.1)
        child = int(pid_file.read_text())
        assert f"process {build.pid}" in kit.build(code=75).stderr
        build.send_signal(number)
        build.communicate()
    if number == signal.SIGKILL:
        assert start_time(child)
        kit.build("--until", "fetch")
    else:
        assert build.returncode == 128 + number
    assert start_time(child) is None
    gate.touch()
    resumed = kit.build("--until", "compile")
    assert (resumed.step("configure"), resumed.step("compile")) == ("reused", "done")


def test_a_full_disk_is_named(kit, manifest):
    components.root()
    small = kit.home / "test/trees"
    small.mkdir(parents=True)
    mount = f'mount -t tmpfs -o size=16k none {small} && exec "$0" "$@"'
    result = kit.build(
        "--until", "patch", code=4, wrapper=["unshare", "--mount", "sh", "-c", mount]
    )
    assert "space" in result.stderr
