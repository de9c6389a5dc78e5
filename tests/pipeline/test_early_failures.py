"""What would fail late in a compile, or after it, fails at the start."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from buildkit.checks.doctor import CHECKS
from tests import components
from tests.doctor.conftest import script, shared_library

BACKEND = "csrc/ProcessGroupMPI.cpp"


@pytest.fixture(autouse=True)
def _only_the_header_checks(kit, manifest):
    """The other checks would only cost time."""
    manifest["doctor"] = {"skip": [check.name for check in CHECKS if "header" not in check.name]}
    kit.site(manifest)


def compiled(kit):
    """What ninja has run in the tree, in order."""
    entries = (kit.tree() / "build/.ninja_log").read_text().splitlines()[1:]
    return [Path(entry.split("\t")[3]).name for entry in entries]


def last_log(kit, step):
    return max(kit.home.glob(f"test/runs/*/{step}.log")).read_text()


def add_backend(project, text):
    project.commit({BACKEND: f"#include <mpi.h>\n{text}\n"})
    project.edit("CMakeLists.txt", "csrc/collectives.cpp)", f"csrc/collectives.cpp {BACKEND})")


def test_the_mpi_backend_is_compiled_first_and_only_once(kit, manifest, project):
    add_backend(project, "auto type = MPIX_NO_SUCH_TYPE;")
    said = kit.build(code=5).stderr
    assert "the MPI backend does not compile" in said
    assert "MPIX_NO_SUCH_TYPE" in said
    assert not list(kit.tree().glob("build/**/*.o"))

    project.edit(BACKEND, "MPIX_NO_SUCH_TYPE", "MPI_INT")
    kit.build("--until", "compile")
    assert compiled(kit)[0] == "ProcessGroupMPI.cpp.o"
    assert compiled(kit).count("ProcessGroupMPI.cpp.o") == 1
    assert "first-objects" in last_log(kit, "compile")

    project.edit(BACKEND, "MPI_INT", "MPI_FLOAT")
    kit.build("--until", "compile")
    assert "first-objects" not in last_log(kit, "compile")


def test_a_kernel_does_not_wait_for_the_library_that_findhip_puts_before_it(kit, manifest, project):
    """The custom commands have the shape of FindHIP's, with `false` for the compiler."""
    kernels = """
        foreach(name Add.cu Sleep.hip)
          set(object CMakeFiles/torch_hip.dir/torch_hip_generated_${name}.o)
          add_custom_command(OUTPUT ${object} COMMAND false)
          list(APPEND objects ${object})
        endforeach()
        set_target_properties(torch_cpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY lib)
        add_library(torch_hip SHARED ${objects} csrc/ProcessGroupNCCL.cpp)
        target_link_libraries(torch_hip torch_cpu)
    """
    project.commit({"csrc/ProcessGroupNCCL.cpp": ""})
    project.edit("CMakeLists.txt", "if(USE_MPI)\n", f"{kernels}\nif(USE_MPI)\n")
    assert "a GPU kernel does not compile" in kit.build(code=5).stderr
    assert not list(kit.tree().glob("build/**/torch_cpu.dir/**/*.o"))
    assert "Add.cu.o" not in last_log(kit, "compile")
    assert "ProcessGroupNCCL" in last_log(kit, "compile").partition("-f first-objects.ninja")[2]


def test_another_mpis_header_is_refused_whoever_puts_it_first(kit, manifest, project):
    (other,) = Path("/usr/include").glob("*/mpich")
    add_backend(project, "")
    kit.site(manifest, build={"env": {"CPATH": str(other)}})
    assert f"mpi-header: The compile would read {other}/mpi.h" in kit.build(code=3).stderr

    kit.site(manifest)
    folder = f"target_include_directories(torch_cpu PRIVATE {other})\n"
    project.edit("CMakeLists.txt", "if(USE_MPI)\n", f"{folder}if(USE_MPI)\n")
    assert f"was compiled with {other}/mpi.h" in kit.build(code=5).stderr


def test_a_library_that_brings_a_second_mpi_is_named_at_configure(kit, manifest, project):
    """A FAKE libgloo, which links MPICH as Debian's links Open MPI."""
    gloo = kit.folder / "system libs/libgloo.so"
    shared_library(gloo, "", "-Wl,--no-as-needed", "-lmpich")
    linking = 'option(USE_GLOO "" ON)\nif(USE_GLOO)\n'
    linking += f'target_link_libraries(torch_cpu PRIVATE "{gloo}")\n'
    project.edit("CMakeLists.txt", "if(USE_MPI)\n", f"{linking}endif()\nif(USE_MPI)\n")
    result = kit.build(code=5)
    assert result.step("configure") == "failed"
    assert f"{gloo} needs /" in result.stderr
    assert "USE_GLOO: 0" in result.stderr

    kit.site(manifest, build={"env": {"USE_GLOO": 0}})
    kit.build("--until", "configure")
    kit.site(manifest, mpi=components.mpi("mpich"))
    kit.build("--until", "configure")


def test_math_headers_are_found_in_the_hpc_sdk_and_a_missing_one_is_refused(kit, manifest, project):
    """A FAKE SDK: the real nvcc behind a script, and empty headers."""
    nvcc, sdk = components.program("nvcc"), kit.folder / "sdk/24.7"
    version = re.search(r"release ([\d.]+)", subprocess.check_output([nvcc, "-V"], text=True))[1]
    script(sdk / f"cuda/{version}/bin/nvcc", f'exec {nvcc} "$@"')
    include = sdk / f"math_libs/{version}/include"
    include.mkdir(parents=True)
    (include.parent / "lib64").mkdir()
    for name in ("cublas_v2", "cublasLt", "cusolverDn", "cufft", "curand_kernel"):
        (include / f"{name}.h").touch()
    project.commit({"aten/src/ATen/cuda/CUDAContext.h": "#include <cusparse.h>\n"})
    kit.site(manifest, gpu={"archs": "9.0", "home": str(sdk / f"cuda/{version}")})
    if Path("/usr/include/cusparse.h").exists() or shutil.which("nvidia-smi"):
        pytest.skip("this machine has CUDA's math libraries")
    result = kit.build(code=3)
    assert "gpu-headers: PyTorch includes cusparse.h, which" in result.stderr

    (include / "cusparse.h").touch()
    checks = kit.run("doctor", "--site", "test", "--json").json["checks"]
    assert [check["status"] for check in checks if check["name"] == "gpu-headers"] == ["pass"]
    assert f"{include.parent}/lib64" in kit.last_lock()["variables"]["LD_LIBRARY_PATH"]
