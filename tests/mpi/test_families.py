"""What differs between MPIs and GPUs that this machine need not have."""

from types import SimpleNamespace

import pytest

from buildkit.gpu import VENDORS
from buildkit.gpu.models import archs_of_cray_target
from buildkit.mpi import FAMILIES


@pytest.mark.parametrize(
    ("flavor", "version", "vendor", "switches"),
    [
        ("mvapich", "2.3.7", "cuda", ["MV2_USE_CUDA"]),
        ("mvapich", "2.3.7", "rocm", ["MV2_USE_ROCM"]),
        ("mvapich", "4.1", "cuda", []),
        ("cray", "8.1.31", "rocm", ["MPICH_GPU_SUPPORT_ENABLED"]),
        ("openmpi", "5.0.7", "cuda", []),
    ],
)
def test_the_variables_that_turn_gpu_support_on(flavor, version, vendor, switches):
    mpi = SimpleNamespace(version=version)
    assert FAMILIES[flavor].gpu_switches(mpi, VENDORS[vendor]) == switches


@pytest.mark.parametrize(
    ("target", "archs"), [("nvidia80", ["8.0"]), ("amd_gfx90a", ["gfx90a"]), ("host", [])]
)
def test_a_crays_accelerator_target_names_the_architecture(target, archs):
    assert archs_of_cray_target(target) == archs
