"""Batch schedulers: what differs between them, behind one interface."""

from __future__ import annotations

from buildkit.process import Runner
from buildkit.schedulers.base import After, Batch, JobShape, JobState
from buildkit.schedulers.pbs import Pbs
from buildkit.schedulers.slurm import Slurm

__all__ = ["After", "Batch", "JobShape", "JobState", "batch_system"]

_KINDS: dict[str, type[Batch]] = {"slurm": Slurm, "pbs": Pbs}


def batch_system(kind: str, runner: Runner) -> Batch:
    return _KINDS[kind](runner)
