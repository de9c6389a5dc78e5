"""The scheduler's job that this process runs in, if any."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from buildkit.errors import CommandError
from buildkit.formats import Frozen
from buildkit.process import Runner
from buildkit.schedulers import batch_system

#: They describe the job. The exceptions say how to reach the scheduler, or are a site's defaults.
_OF_THE_JOB = re.compile(
    r"SLURMD?_(?!CONF|JWT|MPI_TYPE|TIME_FORMAT)\w+|PBS_(?!CONF_FILE|DEFAULT|EXEC|SERVER)\w+"
    r"|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|NCPUS"
)


class Allocation(Frozen):
    scheduler: Literal["slurm", "pbs"]
    job: str
    nodes: int

    def has_ended(self, runner: Runner) -> bool:
        """False also when the scheduler cannot be asked."""
        try:
            return not batch_system(self.scheduler, runner).states([self.job])[self.job].is_live
        except CommandError:
            return False


def current_allocation(environ: Mapping[str, str]) -> Allocation | None:
    if job := environ.get("SLURM_JOB_ID"):
        nodes = environ.get("SLURM_JOB_NUM_NODES") or environ.get("SLURM_NNODES") or "1"
        return Allocation(scheduler="slurm", job=job, nodes=int(nodes))
    if job := environ.get("PBS_JOBID"):
        listing = Path(environ.get("PBS_NODEFILE", ""))
        hosts = set(listing.read_text().split()) if listing.is_file() else set()
        return Allocation(scheduler="pbs", job=job, nodes=len(hosts) or 1)
    return None


def outside_allocation(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables without this job's, which another job would otherwise inherit."""
    is_in_job = current_allocation(environ) is not None
    return {
        n: value for n, value in environ.items() if not (is_in_job and _OF_THE_JOB.fullmatch(n))
    }
