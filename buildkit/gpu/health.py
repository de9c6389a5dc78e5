"""Telling a machine that has no GPU from one whose GPU is broken."""

from __future__ import annotations

import os
import re
from pathlib import Path

from buildkit.errors import PreflightError
from buildkit.gpu.toolkit import Vendor
from buildkit.machine.environment import Environment
from buildkit.payload.node.hardware import amd_properties, listed_devices, read
from buildkit.schedulers.allocation import current_allocation

REPAIR = "Have its driver repaired; after a driver update, a reboot often does that."
CHOOSE_THE_CPU = "To build for the CPU on purpose, add --set gpu.vendor=none."
_NVIDIA, _AMD = "0x10de", "0x1002"
#: PCI classes: a display controller of any kind, or a processing accelerator.
_GPU_CLASSES = ("0x03", "0x12")
#: What nvidia-smi says where a cluster installs it on nodes that have no GPU.
_NO_DRIVER = re.compile(r"couldn't (communicate with the NVIDIA driver|find libnvidia-ml)")
_NO_DEVICES = "No devices were found"


def gpu_fault(vendor: Vendor, environment: Environment) -> str | None:
    """A sentence on what is wrong, if this machine has such a GPU and it cannot be used."""
    fault = _nvidia_fault(environment) if vendor == "cuda" else _amd_fault(environment)
    return fault and f"This machine has a GPU that cannot be used: {fault}"


def refuse_broken_gpu(environment: Environment, otherwise: str = CHOOSE_THE_CPU) -> None:
    """Call this before settling for the CPU."""
    if fault := gpu_fault("cuda", environment) or gpu_fault("rocm", environment):
        raise PreflightError(fault, fix=f"{REPAIR} {otherwise}")


def _pci_gpus(vendor: str) -> list[Path]:
    return [
        device
        for device in sorted(Path("/sys/bus/pci/devices").glob("*"))
        if read(device / "vendor") == vendor and read(device / "class").startswith(_GPU_CLASSES)
    ]


def _nvidia_fault(environment: Environment) -> str | None:
    if not (program := environment.which("nvidia-smi")):
        has_driver = Path("/dev/nvidiactl").exists() and _pci_gpus(_NVIDIA)
        return "NVIDIA's driver is loaded, but nvidia-smi is not on PATH." if has_driver else None
    question = [program, "--query-gpu=compute_cap", "--format=csv,noheader"]
    done = environment.runner().capture(question, timeout=30, check=False)
    if done.ok and re.search(r"^\d+\.\d$", done.stdout, re.MULTILINE):
        return None
    said = " ".join(done.output.split())[:300]
    environ = environment.environ
    is_job_without_gpus = current_allocation(environ) and not listed_devices(
        environ, "CUDA_VISIBLE_DEVICES"
    )
    if _NO_DEVICES in said and is_job_without_gpus:  # The scheduler hides the node's GPUs.
        return None
    may_have_none = _NO_DEVICES in said or _NO_DRIVER.search(said) or not (said or done.timed_out)
    if may_have_none and not _pci_gpus(_NVIDIA):
        return None
    return f"nvidia-smi {done.ending}, and said: {said or 'nothing'}"


def _amd_fault(environment: Environment) -> str | None:
    """Without ROCm, an AMD GPU is taken for a desktop's display adapter."""
    has_rocm = environment.which("hipcc") or environment.which("rocminfo")
    if not (has_rocm or Path("/opt/rocm").is_dir()):
        return None
    if amd_properties():
        is_open = os.access("/dev/kfd", os.R_OK | os.W_OK)
        return None if is_open else "/dev/kfd is missing, or you are not in the group that owns it."
    if unclaimed := [gpu.name for gpu in _pci_gpus(_AMD) if not (gpu / "driver").exists()]:
        return f"no driver has taken the AMD GPU at PCI address {unclaimed[0]}."
    return None
