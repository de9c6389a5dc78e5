"""What this machine's scheduler says of the cluster."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from buildkit.machine.environment import Environment

_SLURM_SETTINGS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf")


@dataclass(frozen=True)
class Cluster:
    kind: str
    #: One with GPUs if there is any, else the default.
    partition: str | None = None
    gpu_models: tuple[str, ...] = ()
    gpus_per_node: int = 0


def find_cluster(environment: Environment, partition: str | None = None) -> Cluster | None:
    environ, sinfo = environment.environ, environment.which("sinfo")
    # A workstation may have the distribution's Slurm package, and no cluster.
    is_set_up = "SLURM_CONF" in environ or any(Path(name).exists() for name in _SLURM_SETTINGS)
    if sinfo and (is_set_up or Path(sinfo).resolve().parent != Path("/usr/bin")):
        question = [sinfo, "--noheader", "--format=%P %G"]
        if (done := environment.runner().capture(question, timeout=10, check=False)).ok:
            return _slurm_cluster(done.stdout, partition or environ.get("SLURM_JOB_PARTITION"))
    if environ.get("SLURM_JOB_ID"):
        return Cluster("slurm", environ.get("SLURM_JOB_PARTITION"))
    if environ.get("PBS_JOBID") or environment.which("pbsnodes"):
        return Cluster("pbs", environ.get("PBS_QUEUE"))
    return None


def _slurm_cluster(listing: str, current: str | None) -> Cluster:
    rows = [line.split(maxsplit=1) for line in listing.splitlines() if len(line.split()) > 1]
    rows.sort(
        key=lambda row: (row[0].rstrip("*") != current, "gpu" not in row[1], "*" not in row[0])
    )
    if not rows:
        return Cluster("slurm")
    partition = rows[0][0]
    resources = " ".join(row[1] for row in rows if row[0] == partition).lower()
    gpus = re.findall(r"\bgpu:(?:([^:,\s(]+):)?(\d+)", resources)
    models = tuple(model for model, _ in gpus)
    counts = Counter(int(count) for _, count in gpus).most_common(1)
    return Cluster("slurm", partition.rstrip("*"), models, counts[0][0] if counts else 0)
