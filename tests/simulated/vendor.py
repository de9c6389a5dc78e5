"""The simulated device's `GpuVendor`."""

from buildkit.gpu.cuda import Cuda


class Simulated(Cuda):
    """MPIs are asked about it as about CUDA. Its kernels are the CPU's."""

    name = title = torch_device = "simulated"
    torch_version_key, torch_library, torch_backends = "version", "libtorch_cpu.so", ()

    def compiled_archs(self, library, arch_flags):
        return set()
