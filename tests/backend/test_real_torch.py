"""`build --site local` with real PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.files import list_files
from tests import components
from tests.backend.ranks import run_ranks

pytestmark = pytest.mark.xdist_group("real-torch")


def test_the_second_build_compiles_nothing_and_needs_no_network(real_build):
    kit = real_build("openmpi")
    result = kit.build(env={"PIP_INDEX_URL": "file:///nonexistent"})
    assert (result.step("compile"), result.step("smoke")) == ("reused", "done")
    assert "env --site test" in result.stdout
    assert kit.last_lock()["source"]["kind"] == "prebuilt"


def test_the_backend_records_the_outside_files_that_it_was_compiled_from(real_build):
    home = real_build("openmpi").home
    read = json.loads((home / "test/current/outside-files.json").read_text())["read"]
    assert {"mpi.h", "Python.h", "stdlib.h"} <= {Path(path).name for path in read if read[path]}
    assert not any(Path(path).is_relative_to(home) for path in read)


def test_a_python_that_never_imports_torch_loads_only_the_hook(real_build):
    listing = "import sys; print(*[name for name in sys.modules if 'torch' in name])"
    loaded = real_build("openmpi").shell(f'python -c "{listing}"').split()
    assert set(loaded) <= {"torch_mpi_backend", "torch_mpi_backend.hook"}


@pytest.mark.slow
def test_the_users_own_torch_is_left_unchanged_and_may_be_replaced(real_build, kit):
    """The user's environment is links to the packages of another build, less its backend."""
    donor = real_build("openmpi")
    (packages,) = (donor.home / "test/current").glob("lib/python*/site-packages")
    venv = kit.folder / "mine"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (mine,) = venv.glob("lib/python*/site-packages")
    theirs = [entry for entry in packages.iterdir() if "torch_mpi_backend" not in entry.name]
    subprocess.run(["cp", "-aH", "--link", *theirs, mine], check=True)
    before = list_files(venv)
    (kit.home / "cache/ccache").symlink_to(donor.home / "cache/ccache")

    kit.site({"extends": "local"}, python=f"{venv}/bin/python", build={"torch": "installed"})
    build = kit.build("--json").json
    assert build["proof"]
    assert not build["current"]
    assert not list(Path(build["prefix"]).glob("lib/python*/site-packages/torch"))
    assert list_files(venv) == before

    components.program("hipcc")
    rocm = ["gpu.vendor=rocm", "gpu.archs=gfx90a", "build.backend=source"]
    hipified = kit.build("--until", "hipify", *(f"--set={setting}" for setting in rocm))
    assert hipified.step("hipify") == "done"

    version = mine / "torch/version.py"
    text = version.read_text()
    version.unlink()  # It is a hard link.
    version.write_text(text.replace("2.13.0", "2.13.1"))
    check = (
        "import torch.distributed as d; print(d.is_mpi_available()); d.init_process_group('mpi')"
    )
    said = kit.shell(f'! python -c "{check}" 2>&1', build=build["id"])
    assert "False" in said
    assert "2.13.0" in said
    assert "2.13.1" in said


def test_without_an_mpi_the_mpich_wheel_is_installed(kit):
    components.root()
    wrapper = Path(components.program("mpicc")).resolve()
    hide = f'mount --bind /dev/null {wrapper} && exec "$0" "$@"'
    arguments = ["build", "--site", "local", "--until", "preflight"]
    result = kit.run(*arguments, wrapper=["unshare", "--mount", "sh", "-c", hide])
    assert "Using the mpich wheel" in result.stdout
    assert list(kit.home.glob("local/mpi/*/bin/mpiexec"))


def test_a_gpu_that_the_mpi_cannot_use_means_the_cpu_and_the_reason(kit):
    fake = kit.folder / "fake/nvidia-smi"
    fake.parent.mkdir()
    fake.write_text("#!/bin/sh\necho 9.0\n")
    fake.chmod(0o755)
    kit.site({"extends": "local"}, mpi=components.mpi("mpich"))
    result = kit.build("--until", "preflight", env={"PATH": f"{fake.parent}:{kit.env['PATH']}"})
    assert "for the CPU, because mpich in /usr does not take cuda buffers" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("torch", ["2.6.0", "2.14.1"])
def test_the_oldest_and_newest_cuda_wheels_run_the_backend_on_cpu_tensors(kit, torch):
    # PyPI's builds are for CUDA. The empty index keeps PyTorch's own out of the test.
    kit.site({"extends": "local"}, build={"torch": torch, "index": str(kit.sites)})
    kit.build()
    assert kit.shell("python -c 'import torch; print(torch.version.cuda)'") != "None"
    # FSDP2 of torch 2.6 cannot run on the CPU, whatever the backend.
    skip = ["fsdp", "fsdp_bfloat16", "fsdp_on_a_mesh"] if torch == "2.6.0" else []
    assert "ok ddp" in run_ranks(kit, "suite.py", 2, *(f"--skip={check}" for check in skip))


def test_a_site_that_leaves_its_gpu_to_the_machine_equals_its_build(real_build):
    real_build("openmpi").run("diff", "test", "test:current")
