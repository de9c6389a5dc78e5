"""The ROCm build of real PyTorch 2.6.0, as far as Debian 13's ROCm 5.7 takes it."""

import pytest

from buildkit.machine.binaries import embedded_archs
from tests import components

pytestmark = pytest.mark.slow

_LIBRARIES = "/usr/lib/x86_64-linux-gnu"
_SETTINGS = {
    "USE_TENSORPIPE": 0,  # Debian's has no ROCm half.
    # Debian spreads ROCm over /usr, not in AMD's layout.
    "HIP_DEVICE_LIB_PATH": "/usr/lib/llvm-17/lib/clang/17/amdgcn/bitcode",
    "CMAKE_MODULE_PATH": f"{_LIBRARIES}/cmake/hip",
}


def write_site(kit, pytorch, **env):
    components.program("hipcc")
    kit.site(
        {"extends": "debian"},
        source={"git": pytorch.url, "ref": "main"},
        gpu={"vendor": "rocm", "archs": "gfx90a"},
        nccl={"home": "/usr", "lib": _LIBRARIES},
        build={"env": _SETTINGS | env},
    )


def fake_missing_packages(prefix):
    """FAKES of what Debian 13 lacks: enough for CMake, and nothing that could be linked."""
    version = {"MAJOR": 5, "MINOR": 7, "PATCH": 1}
    targets = {"miopen": "MIOpen", "hipblaslt": "roc::hipblaslt", "hiprtc": "hiprtc::hiprtc"}
    files = {
        "include/rocm-core/rocm_version.h": "".join(
            f"#define ROCM_VERSION_{part} {number}\n" for part, number in version.items()
        ),
        "include/miopen/miopen.h": "",
        "include/hipblaslt/hipblaslt.h": "typedef void *hipblasLtHandle_t;\n",
        **{
            f"lib/cmake/{name}/{name}-config.cmake": f"if(NOT TARGET {target})\n"
            f"  add_library({target} INTERFACE IMPORTED)\nendif()\n"
            for name, target in targets.items()
        },
    }
    for name, text in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)
    include = str(prefix / "include")
    return {"CMAKE_PREFIX_PATH": str(prefix), "CPATH": include, "ROCM_INCLUDE_DIRS": include}


def test_hipcc_compiles_a_kernel_for_gfx90a_and_too_old_an_rccl_stops_the_compile(kit, pytorch):
    """Debian's RCCL is NCCL 2.13. The source declares 2.7 as its minimum, but needs more."""
    write_site(kit, pytorch, **fake_missing_packages(kit.folder / "fakes"))
    result = kit.build(code=5)
    print(result.text)
    assert "its first files: the NCCL backend does not compile." in result.stderr
    objects = {file.name: file for file in kit.tree("full-rocm").glob("build/**/*.o")}
    assert embedded_archs(objects["torch_hip_generated_Sleep.hip.o"]) == {"gfx90a"}
    assert {"ProcessGroupMPI.cpp.o", "Event.cpp.o"} <= objects.keys()
    assert len(objects) < 20


def test_debians_rocm_as_it_is_lacks_miopen_and_is_refused(kit, pytorch):
    write_site(kit, pytorch)
    assert "PyTorch includes miopen/miopen.h" in kit.build(code=3).stderr
