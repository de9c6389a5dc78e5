"""`gpu.vendor: auto` with GPUs that are broken, gone or AMD's. The GPUs here are FAKES."""

import shutil
from pathlib import Path

import pytest

from buildkit.checks.doctor import CHECKS
from tests import components
from tests.doctor.conftest import after_mounting, script, shared_library

MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."


@pytest.fixture(autouse=True)
def auto(kit, manifest):
    if shutil.which("nvidia-smi") or Path("/dev/kfd").exists():
        pytest.skip("this machine has a GPU")
    kit.env["PATH"] = f"{kit.folder}/bin:{kit.env['PATH']}"
    # The other checks would only cost time.
    manifest["doctor"] = {"skip": [check.name for check in CHECKS if check.name != "toolkit"]}
    kit.site(manifest, gpu={"vendor": "auto"})


def nvidia_smi(kit, says, status):
    script(kit.folder / "bin/nvidia-smi", f'echo "{says}"; exit {status}')


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def with_pci_device(kit, vendor, kind):
    files = {"pci/devices/0000:01:00.0/vendor": vendor, "pci/devices/0000:01:00.0/class": kind}
    return after_mounting(["--bind", write(kit.folder / "bus", files), "/sys/bus"])


def with_mi250x(kit, *, has_device):
    properties = {"kfd/kfd/topology/nodes/1/properties": "gfx_target_version 90010\n"}
    wrapper = after_mounting(["--bind", write(kit.folder / "class", properties), "/sys/class"])
    devices = "mount -t tmpfs none /dev && mknod /dev/null c 1 3 && mknod /dev/urandom c 1 9"
    devices += " && mkdir /dev/shm && touch /dev/kfd"
    return [*wrapper, "sh", "-c", f'{devices} && exec "$0" "$@"'] if has_device else wrapper


def mpi_whose_query(kit, body):
    """MPICH, with a FAKE libmpi in front of it that defines one GPU query."""
    (include,) = Path("/usr/include").glob("*/mpich")
    home = kit.folder / "mpi"
    code = f"#include <stdlib.h>\nint MPIX_GPU_query_support(int type, int *yes) {{ {body} }}"
    shared_library(home / "lib/libmpi.so", code, "-Wl,--no-as-needed", "-lmpich")
    for wrapper in ("mpicc", "mpicxx"):
        script(home / "bin" / wrapper, f"echo cc -I{include} -L{home}/lib -lmpi -lmpich")
    return {"cc": "mpicc", "home": str(home)}


def test_a_driver_mismatch_fails_the_build_and_the_night(kit):
    nvidia_smi(kit, MISMATCH, 18)
    said = kit.build(code=3).stderr
    assert MISMATCH in said
    assert "gpu.vendor=none" in said
    assert MISMATCH in kit.run("nightly", "--site", "test", code=3).text
    assert kit.status()["current"] is None
    assert MISMATCH in kit.run("init", "--output", "-", code=3).stderr


def test_a_broken_gpu_is_a_failure_for_a_site_that_names_its_gpu_too(kit, manifest):
    components.program("nvcc")
    nvidia_smi(kit, MISMATCH, 18)
    manifest["doctor"]["skip"].remove("gpu-archs")
    kit.site(manifest, gpu={"archs": "9.0"})
    assert MISMATCH in kit.build(code=3).stderr


def test_a_missing_driver_is_a_fault_only_where_there_is_a_gpu(kit):
    nvidia_smi(kit, NO_DRIVER, 9)
    assert "shows no GPU" in kit.build("--until", "preflight").text
    wrapper = with_pci_device(kit, "0x10de", "0x030200")
    assert NO_DRIVER in kit.build("--until", "preflight", wrapper=wrapper, code=3).stderr


def test_an_amd_gpu_that_cannot_be_used_is_a_fault(kit):
    components.program("hipcc")
    for wrapper, cause in (
        (with_pci_device(kit, "0x1002", "0x038000"), "no driver is bound to"),
        (with_mi250x(kit, has_device=False), "/dev/kfd"),
    ):
        assert cause in kit.build("--until", "preflight", wrapper=wrapper, code=3).stderr


def test_an_mpi_that_dies_on_the_gpu_is_no_reason_for_a_cpu_build(kit, manifest):
    nvidia_smi(kit, "9.0", 0)
    mpi = mpi_whose_query(kit, "exit(1);")
    kit.site(manifest, gpu={"vendor": "auto"}, mpi=mpi)
    assert "exited with status 1" in kit.build("--until", "preflight", code=3).stderr


def test_an_amd_gpu_that_was_detected_gets_its_sources_hipified(kit, manifest):
    components.program("hipcc")
    mpi = mpi_whose_query(kit, "*yes = 1; return 0;")
    kit.site(manifest, gpu={"vendor": "auto"}, mpi=mpi)
    result = kit.build("--until", "hipify", wrapper=with_mi250x(kit, has_device=True))
    assert result.step("hipify") == "done"
    assert (kit.tree("full-rocm") / "csrc/kernel.hip").is_file()


def test_a_gpu_that_has_vanished_does_not_make_a_cpu_build_current(kit, manifest):
    components.program("nvcc")
    kit.site(manifest, gpu={"archs": "9.0"}, build={"env": {"USE_NCCL": 0}})
    kit.build("--until", "install")
    (build,) = (kit.home / "test/builds").glob("*/")
    (kit.home / "test/current").symlink_to(build)  # As its proof on a GPU would.
    kit.site(manifest, gpu={"vendor": "auto"})
    assert "The current build is for cuda" in kit.build(code=3).stderr
