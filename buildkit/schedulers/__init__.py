"""The batch schedulers. All that differs between them is behind `BatchSystem`."""

from __future__ import annotations

from buildkit.process import Runner
from buildkit.schedulers.base import BatchSystem
from buildkit.schedulers.pbs import Pbs
from buildkit.schedulers.slurm import Slurm

#: By the manifest's `scheduler.kind`, in the order in which they are detected.
SCHEDULERS: dict[str, type[BatchSystem]] = {system.kind: system for system in (Slurm, Pbs)}


def batch_system(kind: str, runner: Runner) -> BatchSystem:
    return SCHEDULERS[kind](runner)
