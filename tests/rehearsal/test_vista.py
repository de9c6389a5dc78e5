"""`build --site vista` on a mock of Vista, with real PyTorch 2.6.0 and real CUDA."""

import json
import os
import resource
import shutil
import time
from pathlib import Path

import pytest

from buildkit.machine.binaries import embedded_archs
from tests import components
from tests.cluster import wait_until
from tests.doctor.conftest import shared_library
from tests.rehearsal import vista

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("vista")]


@pytest.fixture(scope="module")
def slurm(pytorch):
    with vista.running_vista() as cluster:
        yield cluster


@pytest.fixture
def software(kit, pytorch):
    """The login host has no route out, so the Python packages are fetched before, from outside."""
    software = vista.Software(kit.folder / "apps")
    kit.env |= software.login_environment(kit.folder)
    kit.site(vista.manifest(pytorch), name="rehearsal")
    cache = kit.folder / "scratch/buildkit/cache"
    cache.parent.mkdir()
    cache.symlink_to(kit.home / "cache")
    kit.run("fetch", "--site", "rehearsal")
    shutil.rmtree(cache / "mirrors")  # The timed command fetches the source itself.
    return software


def build(kit, slurm, *options, account=vista.ACCOUNT, code=0):
    """Prints how long the command took, which `scripts/rehearse` shows."""

    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.monotonic(), cpu()
    arguments = ["build", "--site", "rehearsal", "--account", account, *options]
    result = kit.run(*arguments, wrapper=slurm.on(), code=code)
    print(
        f"\n{result.text}\nExit {code} after {time.monotonic() - started:.1f} s, with "
        f"{cpu() - used:.1f} s of CPU, at a load of {os.getloadavg()[0]:.1f}."
    )
    return result


def refusal(kit, slurm, *options, **changes):
    """What the login node says. No job may have been submitted."""
    result = build(kit, slurm, *options, code=3, **changes)
    assert result.step("submit") is None
    assert not slurm.run("head", "squeue", "--noheader")
    return result.stderr


def test_the_first_objects_compile_in_a_job_and_hold_sm_90_code(kit, software, slurm):
    started = time.monotonic()
    build(kit, slurm, "--detach")
    scratch = kit.folder / "scratch/buildkit"
    (chain,) = kit.folder.glob("work/buildkit/rehearsal/jobs/*/chain.json")
    compile_log = Path(json.loads(chain.read_text())["logs"], "compile.log")

    def log():
        return compile_log.read_text(errors="replace") if compile_log.exists() else ""

    def is_past_the_first_objects():
        time.sleep(3)
        return "setup.py bdist_wheel" in log() or not slurm.run("head", "squeue", "--noheader")

    try:
        wait_until(is_past_the_first_objects, "the first objects", 3600)
    finally:
        kit.run("cancel", "--site", "rehearsal", wrapper=slurm.on(), code=None)
    outputs = chain.parent.glob("*.out")
    assert "setup.py bdist_wheel" in log(), "".join(file.read_text() for file in outputs)
    print(f"The first objects were done {time.monotonic() - started:.0f} s after the command.")
    objects = {file.name: file for file in scratch.glob("*/trees/*/pytorch/build/**/*.o")}
    assert {"ProcessGroupMPI.cpp.o", "ProcessGroupNCCL.cpp.o", "Event.cpp.o"} <= objects.keys()
    assert embedded_archs(objects["Sleep.cu.o"]) == {"sm_90"}
    commands = json.loads(next(scratch.glob("*/trees/*/*/build/compile_commands.json")).read_text())
    kernels = [entry["command"] for entry in commands if entry["file"].endswith(".cu")]
    assert len(kernels) > 200
    assert all("code=sm_90" in command for command in kernels)
    assert log().partition("setup.py bdist_wheel")[0].count("] Building ") < 20


def test_a_missing_math_header_is_refused(kit, software, slurm):
    (software.math / "include/cusparse.h").unlink()
    assert "cusparse.h" in refusal(kit, slurm)


def test_too_old_an_nccl_is_refused(kit, software, slurm):
    """A FAKE NCCL 2.6, which has only the version call: no real one that old is packaged."""
    shutil.rmtree(software.nccl)
    code = "int ncclGetVersion(int *version) { return !(*version = 2604); }"
    shared_library(software.nccl / "lib/libnccl.so", code)
    (software.nccl / "include").mkdir()
    macros = {"MAJOR": 2, "MINOR": 6, "PATCH": 4, "VERSION_CODE": 2604}
    header = "".join(f"#define NCCL_{name} {value}\n" for name, value in macros.items())
    (software.nccl / "include/nccl.h").write_text(header + "int ncclGetVersion(int *);\n")
    said = refusal(kit, slurm)
    assert "NCCLUtils.hpp" in said
    assert "2.7" in said


def test_another_mpis_header_on_cpath_is_refused(kit, software, slurm):
    components.program("mpicc.openmpi")
    other = "/usr/lib/x86_64-linux-gnu/openmpi/include"
    software.module("gcc/13.3.0", CPATH=other)
    assert f"{other}/mpi.h" in refusal(kit, slurm)


def test_what_the_scheduler_refuses_is_told_before_the_fetch(kit, software, slurm):
    gres = "--set=scheduler.prove.options=[--gres=gpu:1]"
    assert "GPU options are not supported" in refusal(kit, slurm, gres)
    assert "--mem is not" in refusal(kit, slurm, "--set=scheduler.compile.options=[--mem=1G]")
    assert "Unknown project" in refusal(kit, slurm, account="OTHER")
