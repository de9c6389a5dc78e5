"""This host's cores and GPUs, as far as this process may use them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

#: A runtime applies these in this order, and each filters the result of the one before.
VISIBLE_DEVICES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


class Core(NamedTuple):
    socket: int
    #: Its hardware threads.
    cpus: list[int]


class DetectedGpu(NamedTuple):
    model: str
    #: The hardware threads nearest to it. Empty if the system does not say.
    cpus: list[int]


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def numbers(ranges: str) -> list[int]:
    """`0-2,8` gives 0, 1, 2 and 8."""
    pairs = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return [number for first, last in pairs for number in range(int(first), int(last or first) + 1)]


def cores_of(cpus: set[int], system: Path = Path("/sys")) -> list[Core]:
    """The cores, sorted by socket. A rank file's core numbers are indexes into this list."""
    cores: list[Core] = []
    remaining = set(cpus)
    for cpu in sorted(cpus):
        if cpu in remaining:
            topology = system / f"devices/system/cpu/cpu{cpu}/topology"
            threads = remaining.intersection(
                [cpu, *numbers(read(topology / "thread_siblings_list"))]
            )
            socket = int(read(topology / "physical_package_id") or 0)
            cores.append(Core(socket, sorted(threads)))
            remaining -= threads
    sockets = sorted({core.socket for core in cores})
    return sorted(Core(sockets.index(core.socket), core.cpus) for core in cores)


def cores_in_slot(slot: str, cores: list[Core]) -> list[Core]:
    """A slot is `0-3,8`, or `1:0-3` or `1:*` within a socket. LookupError if one is not there."""
    chosen: list[Core] = []
    candidates = cores
    for part in re.split("[,;]", slot):
        socket, colon, wanted = part.rpartition(":")
        if colon:
            candidates = [core for core in cores if core.socket in numbers(socket)]
        if not candidates:
            raise LookupError(part)
        chosen += (
            candidates if wanted == "*" else [candidates[number] for number in numbers(wanted)]
        )
    return chosen


def listed_devices(environ: Mapping[str, str], name: str) -> list[str]:
    return re.findall(r"(?:^|,) *(\d+|(?:GPU|MIG)-[\w/-]+)", environ.get(name, ""))


def visible_gpus(
    vendor: str, environ: Mapping[str, str], system: Path = Path("/sys")
) -> list[DetectedGpu]:
    """The GPUs that this process can use, in the order of the runtime's device numbers."""
    found = _amd_gpus(system) if vendor == "rocm" else _nvidia_gpus(environ)
    # HIP reads CUDA's variable only where its own is not set.
    own = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else "CUDA_VISIBLE_DEVICES"
    for name in ("ROCR_VISIBLE_DEVICES", own) if vendor == "rocm" else ("CUDA_VISIBLE_DEVICES",):
        listed = listed_devices(environ, name)
        if name in environ and all(device.isdigit() for device in listed):
            found = [found[int(device)] for device in listed if int(device) < len(found)]
        elif listed:  # UUIDs tell how many GPUs are visible, but not which ones.
            found = [(model, "") for model, _ in found[:1]] * len(listed)
    return [
        DetectedGpu(model, numbers(read(system / "bus/pci/devices" / address / "local_cpulist")))
        for model, address in found
    ]


def ask_nvidia(fields: str, environ: Mapping[str, str]) -> str:
    """nvidia-smi's output, with one line for each GPU. It is empty if there is no driver."""
    import subprocess

    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, env=environ, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout


def _nvidia_gpus(environ: Mapping[str, str]) -> list[tuple[str, str]]:
    output = ask_nvidia("name,pci.bus_id", environ)
    rows = re.findall(r"^(.+), \w*(\w{4}:\w\w:\w\w\.\w)$", output, re.MULTILINE)
    return [(model, address.lower()) for model, address in rows]


def amd_properties(system: Path = Path("/sys")) -> list[dict[str, int]]:
    """The driver's properties of each GPU. CPUs and other jobs' GPUs are left out."""
    nodes = (system / "class/kfd/kfd/topology/nodes").glob("[0-9]*")
    texts = (read(node / "properties") for node in sorted(nodes, key=lambda node: int(node.name)))
    found = ({key: int(n) for key, n in re.findall(r"(\w+) (\d+)", text)} for text in texts)
    return [facts for facts in found if facts.get("gfx_target_version")]


def _amd_gpus(system: Path) -> list[tuple[str, str]]:
    gpus = []
    for facts in amd_properties(system):
        place, domain = facts.get("location_id", 0), facts.get("domain", 0)
        address = f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
        gpus.append((f"AMD {facts.get('device_id', 0):#x}", address))
    return gpus
