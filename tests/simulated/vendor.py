"""The simulated device's `GpuVendor`. As a program, it runs the `buildkit` command with it.

A manifest cannot name this vendor, so it takes the place of `none`: a build for the CPU then counts
as a build for the device, whose kernels are the CPU's.
"""

import runpy
import sys

from buildkit.gpu import VENDORS
from buildkit.gpu.cuda import Cuda

MANIFEST_NAME = "none"


class Simulated(Cuda):
    """MPIs are asked about it as about CUDA."""

    name = title = torch_device = "simulated"
    torch_version_key, torch_library, torch_backends = "version", "libtorch_cpu.so", ()

    def compiled_archs(self, library, arch_flags):
        return set()


if __name__ == "__main__":
    VENDORS[MANIFEST_NAME] = Simulated()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
