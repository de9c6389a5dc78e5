"""Pythons, compilers and MPIs that do not fit together."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from buildkit.checks.doctor.toolchain import printed_json
from buildkit.checks.variable_names import corrected_name
from buildkit.process import Completed
from tests import components
from tests.doctor.conftest import after_mounting, script, shared_library


def test_a_python_without_headers_or_venv_and_a_compiler_without_cxx20(kit, doctor):
    (kit.folder / "empty").mkdir()
    (kit.folder / "venv").mkdir()
    (kit.folder / "venv/__init__.py").write_text("raise ImportError")
    wrapper = after_mounting(
        ["--bind", kit.folder / "empty", sysconfig.get_config_var("INCLUDEPY")],
        ["--bind", kit.folder / "venv", Path(sysconfig.get_path("stdlib"), "venv")],
    )
    # A FAKE old compiler: the real one, held to C++17 whatever it is asked for.
    old = script(kit.folder / "c++", f'exec {components.program("g++")} "$@" -std=c++17')
    site = {"python": sys.executable, "compilers": {"cxx": old}}
    backend = {"strategy": "backend", "torch": "2.13.0"}
    report = doctor("python cxx-standard", wrapper=wrapper, build=backend, **site)
    report.says("python", "fail", "Python.h", "python3-dev", "cannot import venv", "python3-venv")
    report.says("cxx-standard", "fail", "PyTorch 2.13.0 needs C++20", "newer compiler")

    doctor("cxx-standard", **site).says("cxx-standard", "warn", "from 2.13 on")
    older = backend | {"torch": "2.12.0"}
    doctor("cxx-standard", build=older, **site).says("cxx-standard", "pass", "C++17")


def test_an_old_libstdcxx_and_another_libmpi_at_run_time(kit, doctor):
    """FAKE libraries that have the real ones' names, and nothing of theirs."""
    lib = kit.folder / "lib"
    (kit.folder / "versions").write_text("GLIBCXX_3.4 { *; };")
    shared_library(
        lib / "libstdc++.so.6", "int old;", f"-Wl,--version-script={kit.folder}/versions"
    )
    path = {"env": {"LD_LIBRARY_PATH": str(lib)}}
    doctor("cxx-runtime", launch=path).says("cxx-runtime", "fail", "not found", "libstdc++")

    (lib / "libstdc++.so.6").unlink()
    other = components.conda_prefix("mvapich") / "lib/libmpi.so"
    (lib / "libmpich.so.12").symlink_to(other)
    path["env"]["LD_LIBRARY_PATH"] += f":{other.parent}"
    doctor("mpi-load", launch=path).says("mpi-load", "fail", str(other), "libmpich.so")


def test_a_linker_that_python_brings(kit, doctor):
    """As conda's Python does in compiler_compat. This linker is a FAKE that fails as that does."""
    script(kit.folder / "compiler_compat/ld", "echo 'ld: file format not recognized' >&2; exit 1")
    (data,) = Path(sysconfig.get_path("stdlib")).glob("_sysconfigdata__linux*.py")
    flags = f"gcc -B {kit.folder}/compiler_compat -shared"
    changed = kit.folder / data.name
    changed.write_text(data.read_text() + f"\nbuild_time_vars['LDSHARED'] = {flags!r}\n")
    (kit.folder / "no-bytecode").mkdir()
    wrapper = after_mounting(
        ["--bind", changed, data],
        ["--bind", kit.folder / "no-bytecode", data.with_name("__pycache__")],
    )
    report = doctor("python-link mpi-link", wrapper=wrapper, python=sys.executable)
    report.says("mpi-link", "pass")
    report.says("python-link", "fail", "file format not recognized", "compiler_compat")


def test_open_mpis_program_under_hydra_exits_0_and_is_refused(doctor):
    hydra = {"launcher": components.program("mpirun.mpich")}
    report = doctor("launch", mpi=components.mpi("openmpi"), launch=hydra)
    report.says("launch", "fail", "rank 0 of 1 and rank 0 of 1", "launch.launcher")


def test_plus_tuning_on_an_mpi_that_is_not_plus(doctor):
    tuning = {
        "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": "osu_gpu_direct",
        "MPIR_CVAR_ALLREDUCE_THROTTLE": 4,
        "MPIR_CVAR_ENABLE_GPU": 0,
    }
    report = doctor("mpi-tuning launch", mpi=components.mpi("mvapich"), launch={"env": tuning})
    report.says("mpi-tuning", "fail", "osu_gpu_direct is for MVAPICH-Plus", "ALLREDUCE_THROTTLE")
    assert "ENABLE_GPU" not in report["mpi-tuning"]["detail"]
    report.says("launch", "fail", "Init_thread", "launch.env")

    # Open MPI reads none of them, so the build would succeed.
    report = doctor("mpi-tuning", mpi=components.mpi("openmpi"), launch={"env": tuning})
    report.says("mpi-tuning", "warn", "MVAPICH-Plus")


def test_an_mpi_that_build_will_install_is_not_a_failure(kit, doctor):
    wrapper = after_mounting(["--bind", os.devnull, Path(components.program("mpicc")).resolve()])
    report = doctor("mpi launch", mpi={"wheel": "mpich"}, wrapper=wrapper)
    report.says("mpi", "not tested", "`build` installs mpich")
    report.says("launch", "not tested")


def test_variables_that_would_be_ignored(doctor):
    env = {"PYTORCH_CUDA_ARCH_LIST": "9.0", "USE_XNNPAK": 0, "UCX_TLS": "rc", "USE_KINETO": 0}
    report = doctor("build-variables", build={"env": env}, env={"USE_FBGEMM": "0"})
    words = ("TORCH_CUDA_ARCH_LIST", "gpu.archs", "USE_XNNPACK", "UCX_TLS to launch.env")
    report.says("build-variables", "warn", *words, "exported USE_FBGEMM=0")
    assert "KINETO" not in report["build-variables"]["detail"]


@pytest.mark.parametrize(
    "name",
    [
        *("USE_CUDSS", "USE_MKL", "CMAKE_CXX_FLAGS", "SOVERSION", "PATH"),
        *("CMAKE_CUDA_COMPILER", "RCCL_LIB_DIR", "CUDA_INCLUDE_DIR", "FCFLAGS"),
    ],
)
def test_a_real_name_is_not_taken_for_a_slip(name):
    assert corrected_name(name) is None


def test_a_checkout_with_empty_submodules_and_too_new_a_cmake(kit, doctor, project):
    components.program("cmake")
    project.commit({"CMakeLists.txt": "cmake_minimum_required(VERSION 99.1 FATAL_ERROR)\n"})
    subprocess.run(["git", "clone", "--quiet", project.path, kit.folder / "clone"], check=True)
    report = doctor("submodules cmake", source={"path": str(kit.folder / "clone")})
    report.says("submodules", "fail", "third_party/outer", "submodule update --init")
    report.says("cmake", "fail", "CMake 99.1", "build.requires")

    archive = {"archive": "https://github.com/a/b/archive/v2.6.0.tar.gz", "sha256": "0" * 64}
    doctor("submodules", source=archive).says("submodules", "fail", "no submodules")


def test_a_probes_answer_is_found_among_what_a_library_logs():
    logged = "[1700000000.1] [n1:7:0] init.c:121 UCX DEBUG libucs.so.0 loaded\n"
    done = Completed(["python"], 0, f'{logged}["/lib/libmpi.so"]\n{logged}', "", timed_out=False)
    assert printed_json(done) == ["/lib/libmpi.so"]
