"""A proof passes only what it has shown to work."""

import subprocess
import sys

import pytest

from buildkit import shipped
from tests import components

#: Goes in front of a real MPI. PyTorch turns the error code into a RuntimeError.
FAILING_REDUCE = """\
#include <mpi.h>
int MPI_Reduce(const void *in, void *out, int n, MPI_Datatype t, MPI_Op op, int root, MPI_Comm c) {
  return t == MPI_DOUBLE ? MPI_ERR_OTHER : PMPI_Reduce(in, out, n, t, op, root, c);
}
"""


@pytest.mark.xdist_group("real-torch")
def test_an_error_in_a_collective_fails_the_full_table(real_build, kit):
    donor, shim = real_build("openmpi"), kit.folder / "failing.so"
    compile_ = [components.program("mpicc.openmpi"), "-shared", "-fPIC", "-xc", "-", "-o", shim]
    subprocess.run(compile_, input=FAILING_REDUCE, text=True, check=True)
    kit.site({"extends": str(donor.sites / "test.yaml")})
    (kit.home / "test").mkdir()
    (kit.home / "test/builds").symlink_to(donor.home / "test/builds")
    flags = ("--site=test", "--full", "--json", f"--set=launch.env.LD_PRELOAD={shim}")
    cells = kit.run("smoke", *flags, code=6).json["cells"]
    (cell,) = (cell for cell in cells if cell["status"] != "ok")
    assert (cell["operation"], cell["dtype"], cell["status"]) == ("reduce", "float64", "failed")
    assert "MPI_ERR_OTHER" in cell["detail"]


@pytest.mark.parametrize(
    ("mpi", "library", "answers"),
    [
        ("openmpi", "libmpi.so.40", "no unknown"),  # Version 4 has no query for ROCm.
        ("mpich", "libmpich.so.12", "no no"),
        ("openmpi5", "libmpi.so.40", "no no"),
        ("mvapich", "libmpi.so.0", "no no"),
    ],
)
def test_real_mpis_without_a_gpu_never_answer_yes(kit, mpi, library, answers):
    home = components.mpi(mpi).get("home")
    path = f"{home}/lib/{library}" if home else library
    script = f"""\
import ctypes, ask_mpi
mpi = ctypes.CDLL({path!r}, mode=ctypes.RTLD_GLOBAL)
mpi.MPI_Init(None, None)
print(*(ask_mpi.gpu_support({path!r}, vendor) for vendor in ("cuda", "rocm")))
mpi.MPI_Finalize()
"""
    command = [sys.executable, "-B", "-c", script]
    said = subprocess.check_output(command, cwd=shipped.PAYLOAD, env=kit.env, text=True)
    assert said.strip() == answers
