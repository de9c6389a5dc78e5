"""The interface of a step. The contexts that steps run in are in pipeline/contexts.py."""

from __future__ import annotations

import abc
from typing import ClassVar, Generic, TypeVar

from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.site.model import Site

ContextT = TypeVar("ContextT")


class Step(abc.ABC, Generic[ContextT]):
    name: ClassVar[str]
    #: For a failure that has no exit code of its own.
    exit_code: ClassVar[int]

    def applies_to(self, site: Site) -> bool:
        return True

    @abc.abstractmethod
    def describe(self, site: Site, jobs: int) -> str:
        """Its line in `plan`. `jobs` is the number of compilers that run at once."""

    def shell(self, script: ScriptWriter) -> list[str]:
        """Its lines in `plan --script`."""
        return []

    @abc.abstractmethod
    def run(self, ctx: ContextT, report: StepReport) -> ContextT:
        """Does the work or, where that is not needed, says so with `report.reused`."""
