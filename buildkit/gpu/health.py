"""Tells a machine that has no GPU from one whose GPU is broken."""

import re

from buildkit.errors import PreflightError
from buildkit.gpu import VENDORS
from buildkit.gpu.base import GpuVendor
from buildkit.machine.environment import Environment

REPAIR = (
    "Ask the administrators to repair its driver. After a driver update, a reboot is often enough."
)
CHOOSE_THE_CPU = "To build for the CPU on purpose, add --set gpu.vendor=none."


def gpu_fault(vendor: GpuVendor, environment: Environment) -> str | None:
    fault = vendor.fault(environment)
    return fault and f"This machine has a GPU that cannot be used: {fault}"


def refuse_broken_gpu(environment: Environment, otherwise: str = CHOOSE_THE_CPU) -> None:
    """Call this before falling back to the CPU."""
    for vendor in VENDORS.values():
        if fault := gpu_fault(vendor, environment):
            raise PreflightError(fault, fix=f"{REPAIR} {otherwise}")


def missing_driver(output: str) -> str | None:
    """The words of `output` that say that this host has no GPU driver, if there are any."""
    patterns = [vendor.no_driver_pattern for vendor in VENDORS.values()]
    # MPICH prints "gpu_init failed".
    found = re.search("|".join([*patterns, "gpu_init failed"]), output)
    return found[0] if found else None
