"""The CUDA or ROCm toolkit, and the GPUs that this process can see."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

from buildkit.errors import PreflightError
from buildkit.formats import Frozen
from buildkit.machine.environment import Environment
from buildkit.machine.tools import Compiler, describe_compiler
from buildkit.payload.node.hardware import amd_properties, ask_nvidia

Vendor = Literal["cuda", "rocm"]

_COMPILERS = {"cuda": "nvcc", "rocm": "hipcc"}
_HOME_VARIABLES = {"cuda": ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"), "rocm": ("ROCM_PATH",)}
_USUAL_HOMES = {"cuda": "/usr/local/cuda", "rocm": "/opt/rocm"}


class Toolkit(Frozen):
    vendor: Vendor
    home: str
    #: Major and minor, such as 12.6.
    version: str
    compiler: Compiler

    @property
    def sysroot(self) -> str:
        """Holds `include`. conda's CUDA lacks the usual links from `home` into its target."""
        if Path(self.home, "include/cuda_runtime.h").exists():
            return self.home
        return str(next(Path(self.home).glob("targets/*-linux"), self.home))

    @property
    def math_home(self) -> str | None:
        """Where NVIDIA's HPC SDK keeps cuBLAS, cuSPARSE and the like, apart from the toolkit.

        The toolkit is SDK/cuda/12.5, or SDK/cuda with links into it. They are SDK/math_libs/12.5.
        """
        if self.vendor != "cuda" or Path(self.sysroot, "include/cublas_v2.h").exists():
            return None
        nearby = Path(self.home).resolve().parents[:2]
        folders = (parent / "math_libs" / self.version for parent in nearby)
        return next((str(folder) for folder in folders if (folder / "include").is_dir()), None)

    @property
    def lib_dirs(self) -> list[str]:
        homes = [home for home in (self.home, self.math_home) if home and home != "/usr"]
        found = ([f for f in (Path(h, "lib64"), Path(h, "lib")) if f.is_dir()] for h in homes)
        return [str(folders[0]) for folders in found if folders]


def find_toolkit(vendor: Vendor, home: str | None, environment: Environment) -> Toolkit:
    name = _COMPILERS[vendor]
    on_path = environment.which(name)
    candidates = [
        *(environment.from_modules.get(variable) for variable in _HOME_VARIABLES[vendor]),
        _home_of(on_path, environment) if on_path and not home else None,
        _USUAL_HOMES[vendor],
    ]
    homes = [home] if home else [candidate for candidate in candidates if candidate]
    found = next((home for home in homes if Path(home, "bin", name).is_file()), None)
    if not found:
        raise PreflightError(
            f"{name} was not found in {' or '.join(dict.fromkeys(homes))}.",
            fix=f"Add the {vendor} module to `modules`, or set gpu.home to the toolkit's folder.",
        )
    if vendor == "rocm":  # Otherwise hipcc hands over to an nvcc that it finds.
        variables = {**environment.from_modules, "HIP_PLATFORM": "amd"}
        environment = Environment(environment.environ, variables)
    compiler = describe_compiler(f"{found}/bin/{name}", "gpu.home", environment)
    rocm_release = Path(found, ".info", "version")
    text = rocm_release.read_text() if rocm_release.is_file() else compiler.version
    version = re.findall(r"\d+\.\d+", text)[0]
    return Toolkit(vendor=vendor, home=found, version=version, compiler=compiler)


def _home_of(compiler: str, environment: Environment) -> str:
    home = Path(compiler).resolve().parent.parent
    if Path(compiler).name == "nvcc" and not (home / "include/cuda_runtime.h").is_file():
        # A script that starts the real nvcc, which knows where it lives.
        question = [compiler, "--dryrun", "-E", "-x", "cu", "/dev/null"]
        top = re.search(r"\bTOP=(.+)", environment.runner().capture(question, check=False).output)
        if top and Path(top[1], "bin/nvcc").is_file():
            home = Path(top[1]).resolve()
    return str(home)


def visible_gpus(vendor: Vendor, environment: Environment) -> list[str]:
    """The architecture of each GPU on this host, asked of the driver."""
    if vendor == "rocm":
        targets = (facts["gfx_target_version"] for facts in amd_properties())
        return [f"gfx{n // 10000}{n // 100 % 100:x}{n % 100:x}" for n in targets]
    said = ask_nvidia("compute_cap", environment.runner().env)
    return re.findall(r"^\d+\.\d$", said, re.MULTILINE)
