"""The cores and memory of this job, which may be far less than the host's."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit.schedulers.allocation import current_grant
from buildkit.site.model import Site

GIB = 1024**3


@dataclass(frozen=True)
class Capacity:
    cores: int
    memory: int

    def jobs(self, vendor: str) -> int:
        """Returns how many compilers can run at once within these cores and this memory."""
        return max(1, min(self.cores, self.memory // bytes_per_job(vendor)))


def bytes_per_job(vendor: str) -> int:
    """The peak memory of one compiler. A GPU's attention kernels take 3 to 5 GB each."""
    return (2 if vendor in ("none", "auto") else 4) * GIB


def measure_capacity(environ: Mapping[str, str], root: Path = Path("/")) -> Capacity:
    """The least of the host's, the control groups' and the scheduler's figures."""
    cores = [len(os.sched_getaffinity(0))]
    meminfo = re.search(r"MemAvailable:\s+(\d+)", (root / "proc/meminfo").read_text())
    memory = [int(meminfo[1]) * 1024] if meminfo else []
    for group in _control_groups(root):
        memory += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:  # An unlimited quota is "max" or -1, which leaves only the period.
            cores.append(math.ceil(quota[0] / quota[1]))

    grant = current_grant(environ)
    return Capacity(
        cores=min(filter(None, [*cores, grant.cores])),
        memory=min(filter(None, [*memory, grant.memory])),
    )


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's groups and their parents, in both cgroup versions."""
    with contextlib.suppress(FileNotFoundError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []


def count_jobs(site: Site, environ: Mapping[str, str]) -> int:
    if site.build.jobs != "auto":
        return site.build.jobs
    return measure_capacity(environ).jobs(site.gpu.vendor)
