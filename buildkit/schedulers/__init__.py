"""Batch schedulers: what differs between them, behind one interface."""

from __future__ import annotations

from buildkit.process import Runner
from buildkit.schedulers.base import After, BatchSystem, JobShape, JobState
from buildkit.schedulers.pbs import Pbs
from buildkit.schedulers.slurm import Slurm

__all__ = ["After", "BatchSystem", "JobShape", "JobState", "batch_system"]

_KINDS: dict[str, type[BatchSystem]] = {"slurm": Slurm, "pbs": Pbs}


def batch_system(kind: str, runner: Runner) -> BatchSystem:
    return _KINDS[kind](runner)
