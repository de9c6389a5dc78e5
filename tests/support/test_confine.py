"""Confined ranks of an ordinary user, on each MPI. `reproduce` itself is in tests/defaults."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from buildkit import shipped
from tests import components

#: The message is large, so that the MPI copies it straight from the other rank's memory.
_RANK = r"""
#include <mpi.h>
#include <stdio.h>
static char data[1 << 22];
int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (rank == 0) data[sizeof data - 1] = 7;
    MPI_Bcast(data, sizeof data, MPI_CHAR, 0, MPI_COMM_WORLD);
    printf("ranks=%d got=%d inside=%d outside=%d\n", ranks, data[sizeof data - 1],
           !!fopen("inside", "w"), !!fopen(argv[1], "w"));
    fflush(stdout);
    return MPI_Finalize();
}
"""


@pytest.mark.parametrize("mpi", ["openmpi", "openmpi5", "mvapich"])
def test_an_ordinary_users_ranks_meet_and_write_only_in_their_folder(mpi):
    components.root()
    if mpi == "openmpi":
        mpicc, mpirun = (components.program(f"{name}.{mpi}") for name in ("mpicc", "mpirun"))
    else:
        mpicc, mpirun = (components.conda_prefix(mpi) / "bin" / n for n in ("mpicc", "mpirun"))
    env = {"PATH": "/usr/bin:/bin", "HOME": "/", "OMPI_CC": "gcc", "MPICH_CC": "gcc"}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:  # pytest's are closed to others.
        home = Path(name)
        (home / "the workspace").mkdir()
        (home / "best.pt").write_text("weeks of training")
        script = shutil.copy(shipped.PAYLOAD / "confine.py", home)
        compiler = [mpicc, "-x", "c", "-", "-o", home / "rank"]
        subprocess.run(compiler, input=_RANK, env=env, text=True, check=True)
        for path in (home, *home.iterdir()):
            os.chown(path, 65534, 65534)
        done = subprocess.run(
            [
                *(mpirun, "-n", "2", *(["--oversubscribe"] if "openmpi" in mpi else [])),
                *("/usr/bin/python3", "-I", "-S", script, home / "the workspace", home.name),
                *(home / "rank", home / "best.pt"),
            ],
            env=env | {"HOME": name},
            cwd=home,
            user=65534,
            group=65534,
            extra_groups=[],
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.stdout == "ranks=2 got=7 inside=1 outside=0\n" * 2, done.stderr
        assert (home / "best.pt").read_text() == "weeks of training"
        assert (home / "the workspace/inside").exists()
