"""The GPU vendors. All that differs between them is behind `GpuVendor`."""

from buildkit.gpu.base import GpuVendor
from buildkit.gpu.cuda import Cuda
from buildkit.gpu.rocm import Rocm
from buildkit.site.model import Site

#: By the manifest's `gpu.vendor`, in the order in which `auto` tries them.
VENDORS: dict[str, GpuVendor] = {vendor.name: vendor for vendor in (Cuda(), Rocm())}


def gpu_vendor(site: Site) -> GpuVendor | None:
    """Returns None for a CPU build, and for `auto` until autodetection has replaced it."""
    return VENDORS.get(site.gpu.vendor)
