"""Real nvcc and hipcc on a machine that may have no GPU."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from buildkit.checks.doctor import CHECKS
from buildkit.checks.doctor.known_source import known_source
from buildkit.gpu.cuda import Cuda
from buildkit.site.layout import layout_of
from buildkit.site.manifest import load_manifest
from buildkit.source.backend_choice import C10D_HEADER
from buildkit.toolchain.host_probe import probe_host
from tests import components
from tests.doctor.conftest import script, shared_library

CUDA = {"archs": "9.0"}
PROCESS_GROUP = "torch/csrc/distributed/c10d/ProcessGroupMPI.cpp"


@pytest.fixture(autouse=True)
def no_gpu():
    components.program("nvcc")
    if shutil.which("nvidia-smi") or Path("/dev/kfd").exists():
        pytest.skip("this machine has a GPU")


@pytest.mark.parametrize(("compiler", "arch"), [("nvcc", "9.0"), ("hipcc", "gfx90a")])
def test_the_probes_compile_and_the_gpu_is_not_tested(doctor, compiler, arch):
    components.program(compiler)
    report = doctor("gpu-compile gpu-allreduce gpu-archs gpu-aware", gpu={"archs": arch})
    report.says("gpu-compile", "pass", compiler, arch)
    report.says("gpu-allreduce", "not tested", "compiles and links", "GPU node")
    report.says("gpu-archs", "not tested")
    report.says("gpu-aware", "warn", "shows no sign of")


def test_volta_with_nvcc_13_is_told_beside_a_missing_mpi(doctor):
    known = subprocess.run(["nvcc", "--list-gpu-arch"], capture_output=True, text=True).stdout
    components.require("compute_70" not in known, "nvcc 13 or later")
    report = doctor(
        "gpu-compile mpi toolkit-range downloads",
        gpu={"archs": "sm_70"},
        mpi={"home": "/nonexistent", "obtain": "Ask the help desk."},
        source={"git": "https://git.example.invalid/torch", "ref": "v2.8.0"},
        scheduler={"kind": "slurm"},
        env={"https_proxy": None, "HTTPS_PROXY": None},
    )
    report.says("gpu-compile", "fail", "sm_70", "gpu.archs", "9.0", "older")
    report.says("mpi", "fail", "Ask the help desk.")
    report.says("toolkit-range", "warn", "PyTorch 2.8.0", "12.6")
    report.says("downloads", "not tested", "source")


def test_a_host_compiler_that_nvcc_refuses(kit, doctor):
    # A FAKE new GCC: the real one under another version number.
    command = f'exec {components.program("g++")} -U__GNUC__ -D__GNUC__=99 "$@"'
    report = doctor("gpu-compile", gpu=CUDA, compilers={"cxx": script(kit.folder / "g++", command)})
    report.says("gpu-compile", "fail", "unsupported GNU version", "compilers.cxx")


def test_a_gpu_that_the_archs_lack_and_ranks_that_see_none(kit, doctor):
    """A FAKE nvidia-smi, so the device probe is really started, and meets no driver."""
    script(kit.folder / "bin/nvidia-smi", "echo 8.0")
    path = {"PATH": f"{kit.folder}/bin:{kit.env['PATH']}"}
    report = doctor("gpu-archs gpu-allreduce", gpu=CUDA, env=path)
    report.says("gpu-archs", "warn", "add 8.0 to gpu.archs")
    report.says("gpu-allreduce", "not tested", "no GPU")


def test_a_login_node_learns_the_gpu_from_the_scheduler(kit, doctor):
    """A FAKE sinfo, for GPU types that the tests' Slurm has not."""
    script(kit.folder / "bin/sinfo", "echo 'new* gpu:h100:4'; echo 'old gpu:a100:4'")
    path = {"PATH": f"{kit.folder}/bin:{kit.env['PATH']}"}
    scheduler = {"kind": "slurm", "partition": "new", "prove": {"partition": "old"}}
    report = doctor("gpu-archs", gpu=CUDA, scheduler=scheduler, env=path)
    report.says("gpu-archs", "warn", "Partition old", "add 8.0 to gpu.archs")


def test_an_mpi_that_needs_the_driver_is_not_tested_without_one(kit, doctor):
    """MPICH, with a FAKE transport library that needs libcuda.so.1 as a CUDA build does."""
    lib = kit.folder / "mpi/lib"
    shared_library(lib / "libcuda.so", "int cuInit(void) { return 0; }", "-Wl,-soname,libcuda.so.1")
    code = "int cuInit(void); int start(void) { return cuInit(); }"
    shared_library(lib / "libmpi_gtl_cuda.so", code, f"-L{lib}", "-lcuda")
    (lib / "libcuda.so").unlink()
    shown = subprocess.check_output([components.program("mpicc.mpich"), "-show"], text=True)
    for name in ("mpicc", "mpicxx"):
        script(kit.folder / "mpi/bin" / name, f"echo {shown.strip()} -L{lib} -lmpi_gtl_cuda")
    mpi = {"cc": str(kit.folder / "mpi/bin/mpicc"), "flavor": "cray"}
    report = doctor("mpi-link mpi-load gpu-aware", gpu=CUDA, mpi=mpi)
    report.says("mpi-link", "not tested", "libcuda.so", "GPU node")
    report.says("mpi-load", "not tested", "libcuda.so")
    report.says("gpu-aware", "warn", "MPICH_GPU_SUPPORT_ENABLED to 1")


@pytest.mark.parametrize(("code", "status"), [(21903, "pass"), (22105, "fail")])
def test_nccls_header_against_its_library(kit, doctor, code, status):
    """A FAKE NCCL, which has only the version call: the real one is 288 MB."""
    home = kit.folder / "nccl"
    shared_library(
        home / "lib/libnccl.so", f"int ncclGetVersion(int *v) {{ return !(*v = {code}); }}"
    )
    (home / "include").mkdir()
    header = "#include <cuda_runtime.h>\n#define NCCL_VERSION_CODE 21903\nint ncclGetVersion(int*);"
    (home / "include/nccl.h").write_text(header + "\n")
    report = doctor("nccl libraries", gpu=CUDA, nccl={"home": str(home)}, cudnn={"home": str(home)})
    report.says("nccl", status, "2.19.3", *(["2.21.5", "nccl.home"] if status == "fail" else []))
    report.says("libraries", "fail", "cudnn.h")


#: A FAKE of upstream 2.6's function, which asks the same two questions.
GPU_CHECK = """bool cudaAwareMpiCheck() {
#ifdef MPIX_CUDA_AWARE_SUPPORT
  if (MPIX_Query_cuda_support()) return true;
#endif
  return false;
}
"""


def test_upstream_refuses_an_mpi_that_is_not_open_mpi(doctor, project):
    project.commit({PROCESS_GROUP: GPU_CHECK, "c10/hip/HIPStream.h": ""})
    site = {"gpu": CUDA, "source": {"path": str(project.path)}}
    report = doctor("gpu-refusal hipify", **site)
    report.says("gpu-refusal", "fail", "refuses GPU tensors under mpich")
    assert "buildkit" not in report["gpu-refusal"]["fix"]  # It needs c10d's headers.
    report.says("hipify", "warn", "hipified in place")
    ours = site | {"build": {"backend": "buildkit"}}
    doctor("backend", **ours).says("backend", "fail", C10D_HEADER)
    project.commit({C10D_HEADER: ""})
    doctor("gpu-refusal", **site).says("gpu-refusal", "fail", "build.backend to buildkit")
    doctor("gpu-refusal", **ours).says("gpu-refusal", "pass")

    project.commit({PROCESS_GROUP: "bool cudaAwareMpiCheck() {\n  return true;\n}\n"})
    doctor("gpu-refusal", **site).says("gpu-refusal", "pass")


def test_what_only_the_fetched_source_can_tell(kit, manifest, project):
    project.commit({PROCESS_GROUP: GPU_CHECK})
    kit.site(manifest, gpu=CUDA, mpi=components.mpi("mpich"))
    kit.run("fetch", "--site", "test")
    host_probe = probe_host(load_manifest("test", kit.env), kit.env)
    layout = layout_of("test", host_probe.site, kit.env)
    assert known_source(host_probe.site, layout).release == "2.8.0"

    skip = [word for check in CHECKS if not check.reads_source for word in ("--skip", check.name)]
    shutil.rmtree(layout.runs)  # Without an earlier lock file, preflight cannot read the source.
    refused = kit.build("--until", "configure", *skip, code=3)
    assert (refused.step("preflight"), refused.step("fetch")) == ("done", "failed")
    assert re.search(r"gpu-refusal: .* under mpich", refused.text)
    (log,) = layout.runs.glob("*/preflight.log")
    assert log.read_text().count("toolkit-range: warn") == 1


def test_code_for_one_gpu_covers_no_later_one():
    runs_on = Cuda().runs_on
    assert runs_on("10.0", "10.3") and runs_on("10.0a", "10.0") and runs_on("9.0+PTX", "10.0")
    assert not runs_on("10.0a", "10.3")
    assert not runs_on("9.0a+PTX", "10.0")
