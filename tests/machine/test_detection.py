import os
import shutil
import subprocess
from pathlib import Path

import pytest

from buildkit.errors import PreflightError
from buildkit.gpu import VENDORS
from buildkit.gpu.official_builds import wheel_variants
from buildkit.gpu.toolkit import find_toolkit
from buildkit.machine.binaries import embedded_archs
from buildkit.machine.environment import Environment
from buildkit.mpi.detection import find_mpi
from buildkit.schedulers.capacity import GIB, Capacity, measure_capacity
from buildkit.site.model import Mpi
from tests import components

HERE = Environment(os.environ)


@pytest.mark.parametrize("name", ["openmpi", "mpich", "mvapich"])
def test_each_mpi_is_told_from_the_others(name):
    mpi = find_mpi(Mpi(**components.mpi(name)), None, HERE)
    assert (mpi.flavor, mpi.version[:2]) == (name, "4.")
    assert Path(mpi.library).name == ("libmpich.so" if name == "mpich" else "libmpi.so")


def test_wrappers_of_two_mpis_are_refused():
    wanted = Mpi(cc=components.program("mpicc.mpich"), cxx=components.program("mpicxx.openmpi"))
    with pytest.raises(PreflightError, match="different MPIs"):
        find_mpi(wanted, None, HERE)


def test_a_prefix_without_wrappers_never_falls_back_on_path(tmp_path):
    components.mpi("openmpi")
    with pytest.raises(PreflightError, match=f"{tmp_path}/bin/mpicc was not found"):
        find_mpi(Mpi(home=str(tmp_path)), None, HERE)


def test_a_moved_open_mpi_is_refused_until_a_module_says_where_it_is(tmp_path):
    """Its real wrapper is copied, so it still names the old place. The rest is linked."""
    old = components.conda_prefix("openmpi5")
    (tmp_path / "bin").mkdir()
    for name in ("mpicc", "mpicxx"):
        shutil.copy(old / "bin" / name, tmp_path / "bin")
    for name in ("include", "share/openmpi"):
        shutil.copytree(old / name, tmp_path / name)
    (tmp_path / "lib").symlink_to(old / "lib")
    with pytest.raises(PreflightError, match="built for another folder"):
        find_mpi(Mpi(home=str(tmp_path)), None, HERE)
    told = Environment(os.environ, {"OPAL_PREFIX": str(tmp_path)})
    assert find_mpi(Mpi(home=str(tmp_path)), None, told).header == f"{tmp_path}/include/mpi.h"


def test_fake_cray_wrappers_give_the_mpi_and_its_gpu_transport_library(tmp_path):
    home = tmp_path / "mpich/8.1.31/ofi/gnu/12.3"
    files = {
        home / "include/mpi.h": '#define MPICH_VERSION "3.4"\n#define CRAY_MPICH_VERSION 8.1.31\n',
        home / "lib/libmpi_gnu_123.so": "mpi",
        **dict.fromkeys(
            [tmp_path / "bin/cc", tmp_path / "bin/CC"],
            f"#!/bin/sh\ncase $1 in *=cflags) echo -I{home}/include;; *=libs) echo -L{home}/lib "
            "-Wl,--as-needed,-lsci_gnu_mpi,-lmpi_gnu_123,--no-as-needed -ldl;; *) exit 1;; esac\n",
        ),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    cray = Environment({}, {"PATH": f"{tmp_path}/bin", "CRAY_MPICH_DIR": str(home)})
    with pytest.raises(PreflightError, match="libmpi_gtl_hsa"):
        find_mpi(Mpi(), VENDORS["rocm"], cray)

    gtl = tmp_path / "mpich/8.1.31/gtl/lib/libmpi_gtl_hsa.so"
    gtl.parent.mkdir(parents=True)
    gtl.write_text("gtl")
    mpi = find_mpi(Mpi(), VENDORS["rocm"], cray)
    assert (mpi.flavor, mpi.version, mpi.home) == ("cray", "8.1.31", str(home))
    assert list(mpi.cxx.libraries) == ["mpi_gnu_123"]
    assert f"--no-as-needed,{gtl}" in " ".join(mpi.link_flags(mpi.c))


@pytest.mark.parametrize(
    ("vendor", "compiler", "flags", "archs"),
    [
        (
            "cuda",
            "nvcc",
            "-x cu -gencode arch=compute_90,code=sm_90 -gencode arch=compute_86,code=compute_86",
            {"sm_90", "compute_86"},
        ),
        ("rocm", "hipcc", "-x hip --offload-arch=gfx90a:xnack-", {"gfx90a"}),
    ],
)
def test_architectures_are_read_from_real_gpu_code(tmp_path, vendor, compiler, flags, archs):
    components.program(compiler)
    toolkit = find_toolkit(VENDORS[vendor], None, HERE)
    include = "#include <hip/hip_runtime.h>\n" if vendor == "rocm" else ""
    (tmp_path / "kernel.cpp").write_text(include + "__global__ void clear(int* p) { *p = 0; }\n")
    command = [toolkit.compiler.path, *flags.split(), "-c", "kernel.cpp"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"HIP_PLATFORM": "amd"}, check=True)
    assert embedded_archs(tmp_path / "kernel.o") == archs


@pytest.mark.parametrize(
    ("files", "environ", "memory", "one_core"),
    [
        ({}, {}, 500, False),
        ({"job/memory.max": 8 * GIB, "job/step/memory.max": "max"}, {}, 8, False),
        ({"memory/job/memory.limit_in_bytes": 6 * GIB}, {}, 6, False),
        ({"job/cpu.max": "100000 100000"}, {}, 500, True),
        ({"job/cpu.max": "max 100000"}, {"SLURM_MEM_PER_NODE": "0"}, 500, False),
        ({}, {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "4096"}, 4, True),
    ],
)
def test_capacity_is_the_jobs_and_not_the_hosts(tmp_path, files, environ, memory, one_core):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    files["proc/meminfo"] = f"MemAvailable: {500 * 2**20} kB"
    files["proc/self/cgroup"] = "4:memory:/job\n0::/job/step"
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    cores = 1 if one_core else len(os.sched_getaffinity(0))
    assert measure_capacity(environ, tmp_path) == Capacity(cores, memory * GIB)


def test_jobs_follow_the_scarcer_of_cores_and_memory():
    assert Capacity(72, 116 * GIB).jobs("cuda") == 29
    assert Capacity(4, 116 * GIB).jobs("none") == 4
    assert Capacity(4, GIB).jobs("rocm") == 1


@pytest.mark.parametrize(
    ("release", "vendor", "toolkit", "variant"),
    [
        ("2.8.0", "none", None, "cpu"),
        ("2.8.0", "cuda", "12.5", "cu126 cu128 cu129"),
        ("2.8.0", "cuda", "12.8", "cu128 cu126 cu129"),
        ("2.8.0", "cuda", "13.0", ""),
        ("2.6.0", "rocm", "6.4", "rocm6.2.4"),
        ("2.99.0", "cuda", "14.1", "cu141"),
    ],
)
def test_the_stock_wheel_suits_the_toolkit(release, vendor, toolkit, variant):
    assert wheel_variants(release, VENDORS.get(vendor), toolkit) == variant.split()
