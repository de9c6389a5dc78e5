"""Runs buildkit with the simulated device in CUDA's place. Usage: tool.py COMMAND ARGUMENT..."""

import runpy
import sys

from buildkit.gpu import VENDORS
from buildkit.gpu.cuda import Cuda


class Simulated(Cuda):
    """MPIs are asked about it as about CUDA. Its kernels are the CPU's."""

    name = title = torch_device = "simulated"
    torch_version_key, torch_library, torch_backends = "version", "libtorch_cpu.so", ()

    def compiled_archs(self, library, arch_flags):
        return set()

    def has_code_for(self, arch, found, *, or_compatible):
        return True


if __name__ == "__main__":
    VENDORS["cuda"] = Simulated()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
