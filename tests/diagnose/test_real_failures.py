"""Failures provoked with the real programs, and what the user is then told."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.components import require
from tests.diagnose.logs import findings_in

LMOD = Path("/usr/share/lmod/lmod/init/bash")
HELLO = r"""
#include <mpi.h>
#include <stdio.h>
int main(void) {
    int rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("rank %d of %d\n", rank, size);
    return MPI_Finalize();
}
"""
OPEN_MPI = "mpirun.openmpi --allow-run-as-root"

# cause: (programs needed, script, words that the fix must have)
FAILURES = {
    "compiler-oom": (
        "g++",
        "echo '#include <regex>' > a.cpp; ulimit -v 70000; g++ -c a.cpp",
        "MAX_JOBS",
    ),
    "compiler-oom/killed": (
        "gcc",
        # The kernel's answer to a job's memory limit is SIGKILL; gcc's -wrapper lets us send it.
        "printf '#!/bin/sh\\nkill -9 $$' > cc1; chmod +x cc1; gcc -wrapper ./cc1 -c hello.c",
        "MAX_JOBS",
    ),
    "disk-space": (
        "gcc mount",
        "mkdir full; mount -t tmpfs -o size=4k none full; echo 'char a[99999]={1};' > a.c;"
        "gcc -c a.c -o full/a.o",
        "scratch",
    ),
    "not-enough-slots": ("mpirun.openmpi", f"{OPEN_MPI} -H localhost:1 -n 2 true", "--ntasks"),
    "run-as-root": ("mpirun.openmpi", "mpirun.openmpi -n 1 true", "OMPI_ALLOW_RUN_AS_ROOT"),
    "launcher-option": ("mpirun.openmpi", f"{OPEN_MPI} -genv A 1 true", "-x A=1"),
    "launcher-option/hydra": ("mpirun.mpich", "mpirun.mpich -x A true", "-genv"),
    "program-not-on-node": ("mpirun.mpich", "mpirun.mpich -n 2 ./absent", "absolute"),
    "launcher-mismatch": (
        "mpicc.mpich mpirun.openmpi",
        f"mpicc.mpich hello.c; {OPEN_MPI} --oversubscribe -n 2 ./a.out",
        "mpirun of the MPI",
    ),
    "mpi-setting-unknown": (
        "mpicc.mpich",
        "mpicc.mpich hello.c; MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM=osu_gpu_direct ./a.out",
        "Unset",
    ),
    "libmpi-not-on-path": (
        "mpicc.mpich",
        # As if linked with a module's libmpi, whose folder the job does not have on its path.
        "mpicc.mpich hello.c; sed -i 's/libmpich.so.12/libmpich.so.99/' a.out; ./a.out",
        "LD_LIBRARY_PATH",
    ),
    "mpi-not-found": (
        "cmake gcc",
        "echo 'project(a C)\nfind_package(MPI REQUIRED)' > CMakeLists.txt;"
        "cmake -Wno-dev -DMPI_C_COMPILER=absent -DMPI_SKIP_GUESSING=ON .",
        "MPI_HOME",
    ),
    "mpi-link-failed": (
        "mpicc.openmpi ld.gold",
        "mpicc.openmpi -c hello.c; gcc -fuse-ld=gold hello.o",
        "mpicc -show",
    ),
    "python-headers-missing": ("gcc", "echo '#include <Python.h>' | gcc -xc -c -", "python3-dev"),
    "git-ref-missing": (
        "git",
        "git init -q a; git init -q b; git -C b fetch ../a no-such-branch",
        "ls-remote",
    ),
    "unknown": ("gcc", "echo 'int main(void) { return }' | gcc -xc -c -", "this line"),
}


def output_of(script, folder, programs):
    """Runs in its own mount and network namespaces, as launchers listen on every interface."""
    for program in ("unshare", "ip", *programs.split()):
        require(shutil.which(program) is not None, program)
    isolate = ["unshare", "--map-root-user", "--mount", "--net"]
    require(subprocess.run([*isolate, "true"]).returncode == 0, "user namespaces")
    (folder / "hello.c").write_text(HELLO)
    return subprocess.run(
        [*isolate, "bash", "-c", f"ip link set lo up; {script}"],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=120,
    ).stdout


@pytest.mark.parametrize("name", FAILURES)
def test_failure(name, tmp_path):
    programs, script, remedy = FAILURES[name]
    output = output_of(script, tmp_path, programs)
    findings = findings_in(output)
    assert [finding.cause for finding in findings] == [name.split("/")[0]], output
    assert remedy in findings[0].fix


def test_volta_with_nvcc_13(tmp_path):
    known = output_of("nvcc --list-gpu-arch", tmp_path, "nvcc")
    require(b"compute_70" not in known, "nvcc 13 or later")
    (finding,) = findings_in(output_of("touch k.cu; nvcc -arch=sm_70 -c k.cu", tmp_path, "nvcc"))
    assert finding.cause == "unsupported-gpu-arch"
    assert "V100 needs CUDA 12" in finding.fix


def test_a_missing_module(tmp_path):
    require(LMOD.exists(), "Lmod")
    script = f"source {LMOD}; module use .; module load cuda/99"
    (finding,) = findings_in(output_of(script, tmp_path, ""))
    assert finding.cause == "module-missing"
    assert "module spider" in finding.fix


def test_a_healthy_run(tmp_path):
    script = f"mpicc.openmpi -v -Werror hello.c; {OPEN_MPI} --oversubscribe -n 2 ./a.out"
    output = output_of(script, tmp_path, "mpicc.openmpi mpirun.openmpi")
    assert b"rank 1 of 2" in output
    assert findings_in(output) == []
