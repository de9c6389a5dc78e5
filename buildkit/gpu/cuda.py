"""NVIDIA's GPUs and the CUDA toolkit."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from buildkit.gpu.base import GpuVendor, pci_gpus
from buildkit.machine.environment import Environment
from buildkit.payload.node.hardware import ask_nvidia, listed_devices
from buildkit.schedulers.allocation import current_allocation
from buildkit.site.model import Site

_PCI_ID = "0x10de"
#: What nvidia-smi says where a cluster installs it on nodes that have no GPU.
_NO_DRIVER = re.compile(r"couldn't (communicate with the NVIDIA driver|find libnvidia-ml)")
_NO_DEVICES = "No devices were found"
#: The tags of PyTorch 2.14, and the oldest CUDA that its cmake/public/cuda.cmake accepts.
_TAGS_OF_2_14, _CUDA_OF_2_14 = re.compile(r"hpc_ai_v2\.0|v2\.14\.\d+"), Version("12.6")


class Cuda(GpuVendor):
    name, title = "cuda", "CUDA"

    compiler = "nvcc"
    home_variables = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")
    usual_home = "/usr/local/cuda"
    toolkit_modules = r"cuda(?:toolkit)?(?:-standalone)?"
    suggested_modules = r"cuda|cudatoolkit[\w-]*"
    hashed_files = (
        "bin/ptxas bin/nvlink bin/fatbinary bin/cudafe++ bin/nvcc.profile nvvm/bin/cicc "
        "nvvm/libdevice/*.bc include/cuda*.h include/cuda*.hpp include/crt/*.h lib*/libcudart.so"
    )
    measured_files = "lib*/libcu*.so lib*/libnv*.so"
    runtime = "cudart"
    runtimes_coexist = True
    math_headers = "cublas_v2.h cublasLt.h cusparse.h cusolverDn.h cufft.h curand_kernel.h"
    math_headers_fix = (
        "Add the module of CUDA's math libraries to `modules`, or their include folder to CPATH "
        "in build.env. NVIDIA's HPC SDK has them in math_libs/VERSION, beside its cuda folder."
    )

    models = {
        "v100": "7.0",
        "t4": "7.5",
        "a100|a30": "8.0",
        "a10|a40|a5000|a6000": "8.6",
        "l4|l40s?": "8.9",
        "g?h[12]00": "9.0",
        "g?b200": "10.0",
    }
    cray_target = r"nvidia(\d+)"
    added_in = {
        "86": "11.1",
        "87": "11.4",
        "89": "11.8",
        "90": "11.8",
        "90a": "12.0",
        **dict.fromkeys(["100", "100a", "101", "101a", "120", "120a"], "12.8"),
        **dict.fromkeys(["100f", "103", "103a", "103f", "120f", "121", "121a", "121f"], "12.9"),
        **dict.fromkeys(["88", "110", "110a", "110f"], "13.0"),
    }
    dropped_in = {
        **dict.fromkeys(["30", "32"], "11.0"),
        **dict.fromkeys(["35", "37"], "12.0"),
        **dict.fromkeys(["50", "52", "53", "60", "61", "62", "70", "72", "101", "101a"], "13.0"),
    }

    use_variable, archs_variable = "USE_CUDA", "TORCH_CUDA_ARCH_LIST"
    kernel_variables = ("CUDACXX", "CUDAHOSTCXX")
    cmake_language = "CUDA"
    cmake_locations = {"CUDA": "CUDA_TOOLKIT_ROOT_DIR", "nvcc": "CMAKE_CUDA_COMPILER"}
    cmake_archs_label, cmake_arch_pattern = "CUDA flags", r"code=((?:sm|compute)_\w+)"
    optional_libraries = ("cuDNN", "NVSHMEM")
    ccache_wrapper = "nvcc_ccache.py"

    torch_library, torch_version_key = "libtorch_cuda.so", "cuda"
    official_toolkits = {
        **dict.fromkeys(["2.4", "2.5"], "11.8 12.1 12.4"),
        "2.6": "11.8 12.4 12.6",
        "2.7": "11.8 12.6 12.8",
        "2.8": "12.6 12.8 12.9",
        **dict.fromkeys(["2.9", "2.10", "2.11"], "12.6 12.8 13.0"),
        **dict.fromkeys(["2.12", "2.13", "2.14"], "12.6 13.0 13.2"),
    }
    pypi_runtime = "nvidia.cuda.runtime"

    mpi_query = "cuda"
    mpich_marks = (b"libcuda", b"cudaMemcpy")
    cray_gtl = "mpi_gtl_cuda"
    container_flags = ("--nv",)
    no_driver_pattern = (
        r"lib(cuda|nvidia-ml)\.so[.\d]*(?=: cannot open|, needed by| => not found)"
        r"|(?i:no CUDA-capable device|driver version is insufficient)"
    )

    def visible_gpus(self, environment: Environment) -> list[str]:
        output = ask_nvidia("compute_cap", environment.runner().env)
        return re.findall(r"^\d+\.\d$", output, re.MULTILINE)

    def fault(self, environment: Environment) -> str | None:
        if not (program := environment.which("nvidia-smi")):
            if Path("/dev/nvidiactl").exists() and pci_gpus(_PCI_ID):
                return "NVIDIA's driver is loaded, but nvidia-smi is not on PATH."
            return None
        query = [program, "--query-gpu=compute_cap", "--format=csv,noheader"]
        done = environment.runner().capture(query, timeout=30, check=False)
        if done.ok and re.search(r"^\d+\.\d$", done.stdout, re.MULTILINE):
            return None
        output = " ".join(done.output.split())[:300]
        granted = listed_devices(environment.environ, "CUDA_VISIBLE_DEVICES")
        if _NO_DEVICES in output and current_allocation(environment.environ) and not granted:
            return None  # The scheduler hides the node's GPUs from a job that asked for none.
        is_silent = not (output or done.timed_out)
        may_have_none = _NO_DEVICES in output or _NO_DRIVER.search(output) or is_silent
        if may_have_none and not pci_gpus(_PCI_ID):
            return None
        return f"nvidia-smi {done.ending}, and said: {output or 'nothing'}"

    def build_variables(self, site: Site) -> dict[str, str]:
        variables = {"CUDAHOSTCXX": site.compilers.cxx}
        if home := site.gpu.home:
            variables |= {"CUDA_HOME": home, "CUDACXX": f"{home}/bin/nvcc"}
        return variables

    def kernel_flags(
        self, archs: Sequence[str], cxx: Callable[[], str], flags: Callable[[str], list[str]]
    ) -> list[str]:
        options = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in map(self.target, archs)]
        options += ["-ccbin", cxx()]
        return options + flags("CUDAFLAGS") + flags("CMAKE_CUDA_FLAGS") + flags("TORCH_NVCC_FLAGS")

    def home_of(self, compiler: str, environment: Environment) -> str:
        home = super().home_of(compiler, environment)
        if Path(home, "include/cuda_runtime.h").is_file():
            return home
        # This is a script that starts the real nvcc, which knows where it is installed.
        query = [compiler, "--dryrun", "-E", "-x", "cu", "/dev/null"]
        top = re.search(r"\bTOP=(.+)", environment.runner().capture(query, check=False).output)
        return str(Path(top[1]).resolve()) if top and Path(top[1], "bin/nvcc").is_file() else home

    def sysroot(self, home: str) -> str:
        """conda's CUDA lacks the usual links from `home` into its target folder."""
        if Path(home, "include/cuda_runtime.h").exists():
            return home
        return str(next(Path(home).glob("targets/*-linux"), home))

    def math_home(self, home: str, version: str) -> str | None:
        """NVIDIA's HPC SDK has SDK/math_libs/12.5 beside SDK/cuda/12.5, or beside SDK/cuda."""
        if Path(self.sysroot(home), "include/cublas_v2.h").exists():
            return None
        folders = (parent / "math_libs" / version for parent in Path(home).resolve().parents[:2])
        return next((str(folder) for folder in folders if (folder / "include").is_dir()), None)

    def wheel_variant(self, toolkit: str) -> str:
        return "cu" + toolkit.replace(".", "")

    def target(self, arch: str) -> str:
        """`9.0a+PTX` gives `90a`, as in nvcc's `sm_90a`."""
        return arch.removesuffix("+PTX").replace(".", "")

    def cmake_archs(self, archs: Sequence[str]) -> set[str]:
        ptx = {f"compute_{self.target(arch)}" for arch in archs if arch.endswith("+PTX")}
        return {f"sm_{self.target(arch)}" for arch in archs} | ptx

    def runs_on(self, arch: str, gpu: str) -> bool:
        if not gpu[0].isdigit():  # A partition may hold another vendor's GPUs.
            return False
        built, real = int(self.target(arch).rstrip("af")), int(self.target(gpu))
        # Code for a target such as 9.0a runs only on that architecture, even as PTX.
        if self.target(arch).endswith("a"):
            return built == real
        return built <= real and (arch.endswith("+PTX") or built // 10 == real // 10)

    def has_code_for(self, arch: str, found: set[str], *, or_compatible: bool) -> bool:
        number = int(self.target(arch).rstrip("af"))
        if or_compatible:  # Code runs on later minor versions, and PTX on all later GPUs.
            older = {f"sm_{n}" for n in range(number // 10 * 10, number + 1)}
            return bool(found & (older | {f"compute_{n}" for n in range(number + 1)}))
        lacks_ptx = arch.endswith("+PTX") and f"compute_{number}" not in found
        return f"sm_{number}" in found and not lacks_ptx

    def unsupported_archs(
        self, archs: Sequence[str], version: str, ask_compiler: Callable[[str], str]
    ) -> tuple[str, str] | None:
        known = sorted(re.findall(r"compute_(\d+)", ask_compiler("--list-gpu-arch")), key=int)
        unknown = [f"sm_{n}" for n in map(self.target, archs) if n.rstrip("af") not in known]
        if not known or not unknown:
            return None
        return (
            f"nvcc {version} cannot compile for {', '.join(unknown)}.",
            f"Set gpu.archs from {', '.join(f'{n[:-1]}.{n[-1]}' for n in known)}, or use "
            "another CUDA: an older one for an older GPU, a newer one for a newer GPU.",
        )

    def source_conflicts(
        self, ref: str, module: str, version: Version
    ) -> Iterator[tuple[str, str]]:
        if _TAGS_OF_2_14.fullmatch(ref) and version < _CUDA_OF_2_14:
            yield (
                f"{ref} is PyTorch 2.14, which needs CUDA {_CUDA_OF_2_14}, and `modules` has "
                f"{module}.",
                "Put a newer CUDA in `modules`. The shipped sites whose names end in -hpc-ai have "
                "one.",
            )
