"""The cluster and the scheduler's job that this process runs in, if any."""

from __future__ import annotations

import re
from collections.abc import Mapping

from buildkit.errors import CommandError
from buildkit.formats import Frozen
from buildkit.machine.environment import Environment
from buildkit.payload.node.hardware import VISIBLE_DEVICES
from buildkit.process import Runner
from buildkit.schedulers import SCHEDULERS, batch_system
from buildkit.schedulers.base import Cluster, Grant
from buildkit.site.scheduler import SchedulerKind


class Allocation(Frozen):
    scheduler: SchedulerKind
    job: str
    nodes: int

    def has_ended(self, runner: Runner) -> bool:
        """Returns False if the scheduler cannot be reached."""
        try:
            return not batch_system(self.scheduler, runner).states([self.job])[self.job].is_live
        except CommandError:
            return False


def current_allocation(environ: Mapping[str, str]) -> Allocation | None:
    for system in SCHEDULERS.values():
        if job := system.current_job(environ):
            return Allocation(scheduler=system.kind, job=job[0], nodes=job[1])
    return None


def current_grant(environ: Mapping[str, str]) -> Grant:
    grants = (system.grant(environ) for system in SCHEDULERS.values())
    return next((grant for grant in grants if grant != Grant()), Grant())


def outside_allocation(environ: Mapping[str, str]) -> dict[str, str]:
    """Removes the current job's variables, which a job submitted from it would inherit."""
    if not current_allocation(environ):
        return dict(environ)
    patterns = [system.job_variables for system in SCHEDULERS.values()]
    of_the_job = re.compile("|".join([*patterns, *VISIBLE_DEVICES]))
    return {name: value for name, value in environ.items() if not of_the_job.fullmatch(name)}


def find_cluster(environment: Environment, partition: str | None = None) -> Cluster | None:
    clusters = (system.find_cluster(environment, partition) for system in SCHEDULERS.values())
    return next(filter(None, clusters), None)
