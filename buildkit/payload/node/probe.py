"""Describes a host before a launch. launch/checks.py judges the result."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import random
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .hardware import cores_of, numbers, read, visible_gpus

#: Below the ports that the kernel hands out, which the MPI's own connections will take.
PORTS = range(20000, 30000)
_SMALL_FILE_BYTES = 4 * 1024 * 1024


def fingerprint(path: Path) -> str | None:
    """A digest of a small file, the size of a large one, or None if the path is missing."""
    try:
        if path.is_dir():
            return "folder"
        size = path.stat().st_size
        small = size < _SMALL_FILE_BYTES
        return hashlib.sha256(path.read_bytes()).hexdigest()[:12] if small else str(size)
    except OSError:
        return None


def free_port() -> int:
    while True:
        port = random.choice(PORTS)
        with socket.socket() as attempt:
            try:
                attempt.bind(("", port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
            return port


def describe_host(vendor: str, paths: list[str], environ: Mapping[str, str]) -> dict[str, Any]:
    cores = cores_of(os.sched_getaffinity(0))
    gpus = visible_gpus(vendor, environ) if vendor in ("cuda", "rocm") else []
    model = re.search(r"^(?:model name|CPU part|cpu)\s*: (.+)", read(Path("/proc/cpuinfo")), re.M)
    return {
        "architecture": os.uname().machine,
        "processor": model[1] if model else "unknown",
        "threads": len(numbers(read(Path("/sys/devices/system/cpu/online")))),
        "sockets": [core.socket for core in cores],
        "gpus": [gpu.model for gpu in gpus],
        "near": [[n for n, core in enumerate(cores) if core.cpus[0] in gpu.cpus] for gpu in gpus],
        "files": [fingerprint(Path(path)) for path in paths],
        "port": free_port(),
    }


def main(folder: Path) -> None:
    request = json.loads((folder / "probe.json").read_text())
    environ = {**request["inherited"], **os.environ, **request["variables"]}
    report = describe_host(request["vendor"], request["paths"], environ)
    print(json.dumps(report, separators=(",", ":")))
