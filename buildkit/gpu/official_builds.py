"""The toolkits that PyTorch's own binaries are built with.

A source build often works with others, so these choose wheels and warn; they never refuse.
"""

from packaging.version import Version

from buildkit.gpu.base import GpuVendor

PYTORCH_INDEX = "https://download.pytorch.org/whl"


def official_toolkits(release: str, vendor: GpuVendor) -> list[str]:
    """Oldest first. Empty for a release that is not in the vendor's table."""
    version = Version(release)
    return vendor.official_toolkits.get(f"{version.major}.{version.minor}", "").split()


def wheel_variants(release: str, vendor: GpuVendor | None, toolkit: str | None) -> list[str]:
    """Lists the official wheel variants, such as `cu126`, with the best for the toolkit first.

    Variants of another major version are left out, since the MPI could not share their runtime.
    """
    if not vendor:
        return ["cpu"]
    choices = official_toolkits(release, vendor) or ([toolkit] if toolkit else [])
    if toolkit:
        choices = [choice for choice in choices if Version(choice).major == Version(toolkit).major]
        older = [choice for choice in choices if Version(choice) <= Version(toolkit)]
        choices = [*reversed(older), *choices[len(older) :]]
    return [vendor.wheel_variant(choice) for choice in choices]
