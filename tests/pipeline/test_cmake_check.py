"""The judgement after configure, on hand-written CMake caches for toolkits that cannot run here."""

from types import SimpleNamespace as Found

import pytest

from buildkit.compile.cmake_check import Configuration, configuration_faults, missing_libraries
from buildkit.gpu import VENDORS
from buildkit.site.archs import vendor_of
from buildkit.site.model import Site

MPI = Found(library="/mpi/lib/libmpi.so", header="/mpi/include/mpi.h", cxx=Found(path="mpicxx"))
CACHE = {
    "MPI_CXX_LIB_NAMES": "mpicxx;mpi",
    "MPI_mpi_LIBRARY": "/mpi/lib/libmpi.so",
    "MPI_CXX_HEADER_DIR": "/mpi/include",
    "CUDA_TOOLKIT_ROOT_DIR": "/cuda",
    "CMAKE_CUDA_COMPILER": "/cuda/bin/nvcc",
    "hip_DIR": "/rocm/lib/cmake/hip",
    "NCCL_INCLUDE_DIRS": "/nccl/include",
    "NCCL_LIBRARIES": "/nccl/lib/libnccl.so",
    "CUDNN_INCLUDE_PATH": "/cudnn/include",
    "CUDNN_LIBRARY_PATH": "/cudnn/lib/libcudnn.so",
    "NVSHMEM_INCLUDE_DIR": "/nvshmem/include",
    "NVSHMEM_HOST_LIB": "/nvshmem/lib/libnvshmem_host.so",
    "OpenBLAS_LIB": "/blas/lib/libopenblas.so",
    **dict.fromkeys(["USE_MPI", "USE_DISTRIBUTED", "USE_NCCL", "USE_CUDNN", "USE_NVSHMEM"], "ON"),
}
SUMMARIES = {
    "cuda": {"USE_CUDA": "1", "CUDA flags": "-gencode arch=compute_90,code=sm_90"},
    "rocm": {"USE_ROCM": "ON", "Building PyTorch for GPU arch": "gfx90a:xnack-"},
}


def site_for(vendor, libraries=()):
    gpu = {"archs": "9.0" if vendor == "cuda" else "gfx90a:xnack-"}
    named = {name: {"home": f"/{name}"} for name in libraries}
    return Site.model_validate({"source": {"git": "/x"}, "mpi": {}, "gpu": gpu, **named})


def faults(vendor, cache, summary):
    libraries = ("nccl", "cudnn", "nvshmem", "blas") if vendor == "cuda" else ()
    toolchain = Found(
        mpi=MPI,
        toolkit=Found(gpu=VENDORS[vendor], home=f"/{vendor}"),
        libraries={n: Found(include_dir=f"/{n}/include", lib_dir=f"/{n}/lib") for n in libraries},
    )
    found = Configuration(CACHE | cache, SUMMARIES[vendor] | summary)
    return configuration_faults(found, site_for(vendor, libraries), toolchain, {"USE_NCCL": "1"})


@pytest.mark.parametrize("vendor", SUMMARIES)
def test_the_configuration_asked_for_passes(vendor):
    assert faults(vendor, {}, {}) == []


@pytest.mark.parametrize(
    ("vendor", "cache", "summary", "expected"),
    [
        ("cuda", {}, {"USE_MPI": "OFF"}, "MPI came out off"),
        ("cuda", {"MPI_mpi_LIBRARY": "/usr/lib/libmpi.so"}, {}, "MPI is /usr/lib/libmpi.so"),
        ("cuda", {"MPI_CXX_HEADER_DIR": "/other"}, {}, "mpi.h comes from /other"),
        ("cuda", {}, {"USE_CUDA": "OFF"}, "USE_CUDA came out off"),
        ("cuda", {}, {"USE_ROCM": "ON"}, "USE_ROCM came out on"),
        ("cuda", {"CUDA_TOOLKIT_ROOT_DIR": "/cuda-11"}, {}, "CUDA comes from /cuda-11"),
        ("cuda", {}, {"CUDA flags": "code=sm_90 code=sm_80"}, "are sm_80, sm_90, not sm_90"),
        ("cuda", {}, {"USE_NCCL": "OFF"}, "NCCL came out off"),
        ("cuda", {"NCCL_LIBRARIES": "/usr/libnccl.so"}, {}, "NCCL's library comes from /usr"),
        ("cuda", {}, {"USE_CUDNN": "OFF"}, "cuDNN came out off"),
        ("cuda", {"NVSHMEM_HOST_LIB": "X-NOTFOUND"}, {}, "NVSHMEM's library was not found"),
        ("cuda", {"OpenBLAS_LIB": "/usr/libopenblas.so"}, {}, "BLAS (openblas) comes from /usr"),
        ("rocm", {}, {"USE_ROCM": "OFF"}, "USE_ROCM came out off"),
        ("rocm", {}, {"USE_NCCL": "OFF"}, "NCCL came out off"),
        ("rocm", {"hip_DIR": "/opt/rocm/hip"}, {}, "ROCm comes from /opt/rocm/hip"),
        ("rocm", {}, {"Building PyTorch for GPU arch": "gfx908"}, "are gfx908, not gfx90a"),
    ],
)
def test_each_departure_is_named(vendor, cache, summary, expected):
    (fault,) = faults(vendor, cache, summary)
    assert expected in fault


def test_libraries_that_the_build_lacks_are_listed():
    found = Configuration({"USE_NVSHMEM": "ON", "USE_CUDNN": "ON"}, {"USE_CUDNN": "OFF"})
    assert missing_libraries(found, site_for("cuda")) == ["BLAS", "cuDNN", "NVSHMEM"]
    assert missing_libraries(Configuration(CACHE, {"USE_BLAS": "1"}), site_for("cuda")) == []


@pytest.mark.parametrize(
    ("arch", "found", "exact", "compatible"),
    [
        ("9.0a", {"sm_90"}, True, True),
        ("8.6", {"sm_80"}, False, True),
        ("9.0", {"sm_86"}, False, False),
        ("9.0", {"compute_86"}, False, True),
        ("8.6+PTX", {"sm_86"}, False, True),
        ("gfx90a:xnack-", {"gfx90a"}, True, True),
        ("gfx942", {"gfx90a"}, False, False),
    ],
)
def test_a_full_build_needs_exact_code_and_a_stock_wheel_compatible(arch, found, exact, compatible):
    has_code_for = VENDORS[vendor_of(arch)].has_code_for
    assert has_code_for(arch, found, or_compatible=False) == exact
    assert has_code_for(arch, found, or_compatible=True) == compatible
