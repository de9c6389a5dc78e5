"""AMD's GPUs and the ROCm toolkit."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from buildkit.gpu.base import GpuVendor, pci_gpus
from buildkit.machine.environment import Environment
from buildkit.payload.node.hardware import amd_properties
from buildkit.site.model import Site

_PCI_ID = "0x1002"
#: PyTorch reads hip-config.cmake after FindHIP, and it would override our compiler's cache entry.
_KEEP_HIPCC = """\
macro(buildkit_keep_hipcc variable access)
  if("${access}" STREQUAL "MODIFIED_ACCESS")
    unset(HIP_HIPCC_EXECUTABLE)
  endif()
endmacro()
variable_watch(HIP_HIPCC_EXECUTABLE buildkit_keep_hipcc)
"""


class Rocm(GpuVendor):
    name, title = "rocm", "ROCm"

    compiler = "hipcc"
    compiler_variables = {"HIP_PLATFORM": "amd"}  # Otherwise hipcc runs an nvcc that it finds.
    home_variables = ("ROCM_PATH",)
    usual_home = "/opt/rocm"
    toolkit_modules = suggested_modules = "rocm"
    hashed_files = (
        "bin/hipcc.* llvm/bin/clang llvm/bin/lld amdgcn/bitcode/*.bc include/hip/*.h "
        "include/hip/amd_detail/*.h lib*/libamdhip64.so"
    )
    measured_files = "lib*/libroc*.so lib*/libhip*.so lib*/libMIOpen.so lib*/librccl.so"
    runtime, runtime_flags = "amdhip64", ("-D__HIP_PLATFORM_AMD__",)
    math_headers = (
        "hipblas/hipblas.h hipsparse/hipsparse.h hipsolver/hipsolver.h hipfft/hipfft.h "
        "hiprand/hiprand_kernel.h miopen/miopen.h"
    )
    math_headers_fix = (
        "Set gpu.home to a complete ROCm, or add the include folder of those libraries to "
        "CPATH in build.env."
    )

    models = {"mi100": "gfx908", "mi2[15]0x?": "gfx90a", "mi3(00|25)[ax]?": "gfx942"}
    cray_target = r"amd_(gfx\w+)"
    added_in = {"gfx942": "5.7", "gfx950": "6.4"}

    use_variable, archs_variable = "USE_ROCM", "PYTORCH_ROCM_ARCH"
    kernel_variables = ("ROCM_SOURCE_DIR",)
    needs_hipify = True
    cmake_language = "HIP"
    cmake_locations = {"ROCm": "hip_DIR"}
    cmake_archs_label, cmake_arch_pattern = "Building PyTorch for GPU arch", r"gfx[^;\s]+"
    cmake_summary_has_archs = False
    cmake_compiler_override = ("HIP_HIPCC_EXECUTABLE", _KEEP_HIPCC)

    nccl_name, nccl_header, nccl_cmake_package = "rccl", "rccl/rccl.h", "rccl_DIR"
    toolkit_has_nccl = True

    torch_library, torch_version_key = "libtorch_hip.so", "hip"
    official_toolkits = {
        "2.4": "6.1",
        "2.5": "6.2",
        "2.6": "6.2.4",
        "2.7": "6.3",
        **dict.fromkeys(["2.8", "2.9"], "6.4"),
        "2.10": "7.1",
        **dict.fromkeys(["2.11", "2.12", "2.13"], "7.2"),
        "2.14": "7.14",
    }

    mpi_query = "rocm"
    mpich_marks = (b"libamdhip64", b"hipMemcpy")
    cray_gtl = "mpi_gtl_hsa"
    ucx_option = "--with-rocm"
    container_flags = ("--rocm",)
    no_driver_pattern = "/dev/kfd|hipErrorNoDevice|(?i:no ROCm-capable device)"

    def visible_gpus(self, environment: Environment) -> list[str]:
        targets = (facts["gfx_target_version"] for facts in amd_properties())
        return [f"gfx{n // 10000}{n // 100 % 100:x}{n % 100:x}" for n in targets]

    def fault(self, environment: Environment) -> str | None:
        has_rocm = environment.which("hipcc") or environment.which("rocminfo")
        if not (has_rocm or Path(self.usual_home).is_dir()):
            return None  # Without ROCm, an AMD GPU is probably a desktop's display adapter.
        if amd_properties():
            if os.access("/dev/kfd", os.R_OK | os.W_OK):
                return None
            return "/dev/kfd is missing, or you are not in the group that owns it."
        if unclaimed := [gpu.name for gpu in pci_gpus(_PCI_ID) if not (gpu / "driver").exists()]:
            return f"no driver is bound to the AMD GPU at PCI address {unclaimed[0]}."
        return None

    def build_variables(self, site: Site) -> dict[str, str]:
        variables = dict(self.compiler_variables)
        if home := site.gpu.home:
            # Kineto, PyTorch's profiler, reads ROCM_SOURCE_DIR.
            variables |= {"ROCM_PATH": home, "ROCM_SOURCE_DIR": home}
            # The MPI backend of Ohio State's fork includes a HIP header.
            if home not in ("/", "/usr"):
                variables["CPATH"] = f"{home}/include"
        return variables

    def kernel_flags(
        self, archs: Sequence[str], cxx: Callable[[], str], flags: Callable[[str], list[str]]
    ) -> list[str]:
        return [*(f"--offload-arch={arch}" for arch in archs), "-x", "hip"]

    def version_text(self, home: str, banner: str) -> str:
        release = Path(home, ".info", "version")
        return release.read_text() if release.is_file() else banner

    def target(self, arch: str) -> str:
        return arch.partition(":")[0]

    def compiled_archs(self, library: Path, arch_flags: Sequence[str]) -> set[str]:
        """Compressed HIP code does not show its targets, so torch's own list must do."""
        return super().compiled_archs(library, arch_flags) or set(map(self.target, arch_flags))
