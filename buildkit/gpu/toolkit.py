"""A GPU vendor's toolkit, as it is found on this host and stored in a lock file."""

import re
from dataclasses import replace
from pathlib import Path

from buildkit.errors import PreflightError
from buildkit.formats import Frozen
from buildkit.gpu import VENDORS
from buildkit.gpu.base import GpuVendor
from buildkit.machine.environment import Environment
from buildkit.machine.tools import Compiler, describe_compiler

_DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-ml.so")


class Toolkit(Frozen):
    vendor: str
    home: str
    #: Major and minor, such as 12.6.
    version: str
    compiler: Compiler

    @property
    def gpu(self) -> GpuVendor:
        return VENDORS[self.vendor]

    @property
    def sysroot(self) -> str:
        return self.gpu.sysroot(self.home)

    @property
    def math_home(self) -> str | None:
        return self.gpu.math_home(self.home, self.version)

    @property
    def lib_dirs(self) -> list[str]:
        homes = [home for home in (self.home, self.math_home) if home and home != "/usr"]
        found = ([f for f in (Path(h, "lib64"), Path(h, "lib")) if f.is_dir()] for h in homes)
        return [str(folders[0]) for folders in found if folders]

    @property
    def driver_stubs(self) -> list[Path]:
        """The toolkit's stand-ins for the driver's libraries, for hosts that have no driver."""
        folders = [Path(self.sysroot, name, "stubs") for name in ("lib64", "lib")]
        found = ([f / name for f in folders if (f / name).is_file()] for name in _DRIVER_LIBRARIES)
        return [files[0] for files in found if files]


def find_toolkit(vendor: GpuVendor, home: str | None, environment: Environment) -> Toolkit:
    name = vendor.compiler
    on_path = environment.which(name)
    candidates = [
        *(environment.from_modules.get(variable) for variable in vendor.home_variables),
        vendor.home_of(on_path, environment) if on_path and not home else None,
        vendor.usual_home,
    ]
    homes = [home] if home else [candidate for candidate in candidates if candidate]
    found = next((home for home in homes if Path(home, "bin", name).is_file()), None)
    if not found:
        raise PreflightError(
            f"{name} was not found in {' or '.join(dict.fromkeys(homes))}.",
            fix=f"Add the {vendor} module to `modules`, or set gpu.home to the toolkit's folder.",
        )
    variables = {**environment.from_modules, **vendor.compiler_variables}
    environment = replace(environment, from_modules=variables)
    compiler = describe_compiler(f"{found}/bin/{name}", "gpu.home", environment)
    version = re.findall(r"\d+\.\d+", vendor.version_text(found, compiler.version))[0]
    return Toolkit(vendor=vendor.name, home=found, version=version, compiler=compiler)
