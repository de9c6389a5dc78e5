"""The backend's C++ under clang-tidy, ThreadSanitizer and a cross-compiler."""

import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from buildkit.pipeline.backend_wheel import PAYLOAD
from tests import components
from tests.backend.ranks import PROGRAMS, mpirun, run_activated
from tests.backend.variants import compile_variant

SOURCES = PAYLOAD / "csrc"
pytestmark = pytest.mark.xdist_group("real-torch")


def output_of(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def one_unit(folder, torch, *includes):
    """The compiler's arguments for all sources at once, so that torch's headers are read once."""
    files = sorted(file for file in SOURCES.rglob("*.cpp") if file.name != "source.cpp")
    unit = folder / "backend.cpp"
    unit.write_text("".join(f'#include "{file}"\n' for file in files))
    headers = [torch / "include", torch / "include/torch/csrc/api/include"]
    headers += [sysconfig.get_path("include"), *includes]
    flags = ["-Wall", "-Wextra", "-DUSE_DISTRIBUTED", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]
    return unit, [*flags, f"-I{SOURCES}", *(f"-isystem{header}" for header in headers)]


def test_clang_tidy_finds_nothing(real_build, tmp_path):
    (torch,) = real_build("openmpi").home.glob("test/current/lib/*/site-packages/torch")
    mpi = output_of(components.program("mpicc.openmpi"), "--showme:incdirs").split()
    unit, flags = one_unit(tmp_path, torch, *mpi)
    tidy = [Path(sys.executable).with_name("clang-tidy"), f"--config-file={SOURCES}/.clang-tidy"]
    assert "warning:" not in output_of(*tidy, unit, "--", "-std=c++20", *flags)


@pytest.mark.slow
def test_it_compiles_and_links_against_aarch64_wheels(tmp_path):
    compiler = components.program("aarch64-linux-gnu-g++")
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    download += ["--platform=manylinux_2_28_aarch64", "--dest", tmp_path]
    output_of(*download, "torch==2.6.0", "mpich")
    for wheel in tmp_path.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path)
    # Debian picks pyconfig.h by architecture. Both are little-endian and 64-bit, so ours serves.
    name = f"python{sysconfig.get_python_version()}/pyconfig.h"
    (config := tmp_path / "aarch64-linux-gnu" / name).parent.mkdir(parents=True)
    config.symlink_to(f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}/{name}")
    (mpi,), torch = tmp_path.glob("mpich-*.data/data"), tmp_path / "torch"
    unit, flags = one_unit(tmp_path, torch, mpi / "include", tmp_path)
    libraries = [
        torch / "lib/libtorch_cpu.so",
        torch / "lib/libc10.so",
        *mpi.glob("lib/libmpi.so.*"),
    ]
    link = ["-shared", "-fPIC", "-Wl,-z,defs,--warn-unresolved-symbols", "-o", tmp_path / "_C.so"]
    said = output_of(compiler, "-std=c++17", *flags, unit, *libraries, *link)
    unresolved = set(re.findall("undefined reference to `(.*)'", said))
    assert unresolved and all(re.match("_?Py", name) for name in unresolved), unresolved
    assert "AArch64" in output_of("readelf", "--file-header", tmp_path / "_C.so")


@pytest.mark.slow
def test_thread_sanitizer_finds_only_a_planted_race(real_build, tmp_path):
    kit, queue = real_build("openmpi"), (SOURCES / "tensors/queue.cpp").read_text()
    planted = 'if (std::getenv("PLANT_RACE")) ++plantedCount;\n'
    text, places = re.subn(r"(?m)^(?= *std::unique_lock lock)", planted, queue)
    assert places
    texts = {"tensors/queue.cpp": f"int plantedCount;\n{text}"}
    variant = compile_variant(kit, tmp_path, ["-fsanitize=thread", "-g1"], texts)
    library = output_of("g++", "-print-file-name=libtsan.so").strip()
    # torch drops its references to a handle in code that ThreadSanitizer cannot see. So the
    # destructor, on the thread with the last reference, seems to race with the handle's last use.
    (suppressions := tmp_path / "suppressions").write_text("race:~Transfer\nrace:~Work\n")

    def run(*variables, checks=()):
        # torch and the MPI are not instrumented, so only the backend's own accesses are judged.
        options = f"TSAN_OPTIONS=ignore_noninstrumented_modules=1 suppressions={suppressions}"
        env = ["env", f"LD_PRELOAD={library}", f"PYTHONPATH={variant}", options, *variables]
        words = [*mpirun(kit, 2), "setarch", "-R", *env, "python", PROGRAMS / "suite.py", 2]
        result = run_activated(kit, *words, *checks)
        assert "ok two_threads" in result.stdout, result.text
        return result

    assert "global 'plantedCount'" in run("PLANT_RACE=1", checks=["--only=two_threads"]).stderr
    clean = run()
    assert (clean.code, "ThreadSanitizer" in clean.stderr) == (0, False), clean.stderr
