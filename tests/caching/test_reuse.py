"""What is reused between runs and between colleagues, and what a run says when it cannot be."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests import components


def test_a_group_shares_wheels_and_a_truncated_one_is_made_again(world, tmp_path):
    cache = {"wheels": str(tmp_path / "group's wheels")}
    first = world.compile(cache=cache)
    assert first.cache == {"hits": 0, "misses": 2}

    colleague = world.compile(tmp_path / "colleague", cache=cache)
    assert (colleague.step("patch"), colleague.step("compile")) == ("reused", "reused")
    assert f"from {cache['wheels']}" in colleague.text
    assert colleague.wheel == first.wheel

    # The third shares only the compiler's cache, and compiles on the node's own disk.
    (wheel,) = Path(cache["wheels"]).glob("*/*.whl")
    size = wheel.stat().st_size
    wheel.write_bytes(wheel.read_bytes()[: size // 2])
    world.kit.env["NODE_DISK"] = str(tmp_path / "disk")
    cache |= {"trees": "${NODE_DISK}", "env": {"CCACHE_DIR": str(world.kit.home / "cache/ccache")}}
    third = world.compile(tmp_path / "third", cache=cache)
    assert "is damaged" in third.text
    assert third.cache == {"hits": 2, "misses": 0}
    assert wheel.stat().st_size == size
    assert list(tmp_path.glob("disk/buildkit-*/*/full-none/pytorch/build/build.ninja"))
    assert not (tmp_path / "third/test/trees").exists()


def test_a_commit_costs_its_own_files_and_a_purge_is_mended(world):
    first = world.compile(until="install")
    world.commit_number("csrc/tensor.c", "source =", 1)
    edited = world.compile()
    assert f"commit: {world.commits[0][:12]} -> {world.commits[1][:12]}" in edited.text
    assert (edited.step("configure"), edited.built) == ("reused", ["tensor.c"])

    # ninja cannot make this file again. The commit's id in macros.h would spoil tensor.c's hit.
    (world.kit.tree() / "build/macros.h").unlink()
    world.go_back(world.commits[0])
    world.project.commit({})
    mended = world.compile()
    assert mended.cache == {"hits": 2, "misses": 0}
    assert mended.wheel == first.wheel

    world.install_compiler(1)
    said = world.compile(until="patch").text
    assert "C compiler: gcc" in said
    assert "the same with other content" in said


@pytest.mark.parametrize("tool", ["ccache", "sccache"])
def test_a_remote_store_serves_c_cxx_cuda_and_a_purged_workspace(world, tool, tmp_path):
    """sccache's remote stores all need a server, so it gets a folder of the user's."""
    components.program("nvcc")
    if tool == "sccache":
        world.kit.env["PATH"] += f":{components.conda_prefix('sccache')}/bin"
        world.kit.env["SCCACHE_DIR"] = str(tmp_path / "store")
    else:
        (tmp_path / "config/ccache").mkdir(parents=True)
        (tmp_path / "config/ccache/ccache.conf").write_text(f"remote_storage=file:{tmp_path}/store")
    changes = {"gpu": {"archs": "9.0"}, "build": {"env": {"USE_NCCL": 0}}}
    cold = world.compile(**changes).cache
    assert cold["hits"] == 0
    assert cold["misses"] >= 3
    for folder in ("test/trees", "cache/compiled", "cache/ccache"):
        shutil.rmtree(world.kit.home / folder, ignore_errors=True)
    warm = world.compile(**changes).cache
    assert warm["hits"] >= 3
    assert warm["misses"] == 0


@pytest.mark.parametrize("tool", ["ccache", "sccache"])
def test_find_hip_compiles_through_the_cache(world, tool):
    """With ROCm's real FindHIP, which PyTorch uses."""
    components.program("hipcc")
    world.kit.env["PATH"] += f":{components.conda_prefix('sccache')}/bin"
    (modules,) = Path("/usr/lib").glob("*/cmake/hip")
    hip = f"""
set(CMAKE_MODULE_PATH {modules})
set(HIP_CLANG_PATH /usr/bin)
find_package(HIP MODULE REQUIRED)
find_package(hip REQUIRED CONFIG)
message(STATUS "Building PyTorch for GPU arch: gfx90a")
set_source_files_properties(csrc/kernel.hip PROPERTIES HIP_SOURCE_PROPERTY_FORMAT 1)
hip_add_library(torch_hip STATIC csrc/kernel.hip HIPCC_OPTIONS --offload-arch=gfx90a)
set_target_properties(torch_hip PROPERTIES LINKER_LANGUAGE CXX)
if(USE_CUDA)"""
    world.project.edit("CMakeLists.txt", "\nif(USE_CUDA)", hip)
    world.project.edit("csrc/kernel.cu", "__global__", "#include <hip/hip_runtime.h>\n__global__")
    changes = {"gpu": {"archs": "gfx90a"}, "build": {"env": {"USE_NCCL": 0}}}
    # The counts include CMake's own test compiles, since FindHIP makes it run again.
    cold = world.compile(cache={"compiler": tool}, **changes)
    assert cold.built == ["collectives.cpp", "tensor.c", "torch_hip_generated_kernel.hip"]
    assert cold.cache["misses"] >= 3
    for folder in ("test/trees", "cache/compiled"):
        shutil.rmtree(world.kit.home / folder)
    warm = world.compile(cache={"compiler": tool}, **changes).cache
    assert warm == {"hits": sum(cold.cache.values()), "misses": 0}


def test_a_gpu_aware_mpi_configures_on_a_node_without_the_driver(world, tmp_path):
    """The MPI's library is a FAKE: two functions that need a libcuda.so.1, which is removed."""
    components.program("nvcc")
    driver, library = tmp_path / "libcuda.so.1", tmp_path / "mpi/lib/libmpi.so"
    mpi = "int gpu(); int MPI_Init() { return gpu(); } int MPI_Finalize() { return 0; }"
    for code, options in (("int gpu() { return 0; }", [driver]), (mpi, [library, driver])):
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", *options]
        subprocess.run(command, input=code, text=True, check=True)
    driver.unlink()
    changes = {"gpu": {"archs": "9.0"}, "build": {"env": {"USE_NCCL": 0}}}
    assert world.compile(until="configure", **changes).step("configure") == "done"
