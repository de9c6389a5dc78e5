"""The manifest's `scheduler`."""

import re
from typing import Annotated, Literal

from pydantic import Field

from buildkit.site.section import Section
from buildkit.site.values import AnyCase, Count, Many, WallTime, Word

SchedulerKind = Literal["slurm", "pbs"]


class JobSettings(Section):
    partition: Word | None = None
    """The partition or queue."""
    account: Word | None = None
    """The account to charge."""
    qos: Word | None = None
    """The quality of service."""
    time: WallTime | None = None
    """The time limit."""
    options: Many[str] | None = None
    """Further options for the scheduler. A request for GPUs grows to one for each rank."""

    @property
    def grouped_options(self) -> list[list[str]]:
        """Each option with its values."""
        grouped: list[list[str]] = []
        for word in self.options or ():
            words = word.split(maxsplit=1) if re.match(r"-[\w-]+\s", word) else [word]
            if word.startswith("-") or not grouped:
                grouped.append(words)
            else:
                grouped[-1].append(word)
        return grouped


class Scheduler(JobSettings):
    kind: Annotated[SchedulerKind, AnyCase]
    """Which scheduler the site has."""
    longest: WallTime = "48:00:00"
    """The longest that any user's job can run. `clean` keeps a former `current` for this long."""
    compile_jobs: Count = Field(default=3, le=20)
    """The most jobs that one full compile may take, each continuing where the last one stopped."""
    compile: JobSettings = JobSettings.model_construct()
    """Settings for the compile's job, which override those above."""
    prove: JobSettings = JobSettings.model_construct()
    """Settings for a build's short jobs on GPU nodes: the checks and the proof."""
    run: JobSettings = JobSettings.model_construct()
    """Settings for `launch --submit`. Of `prove`, it inherits only the request for GPUs."""

    def settings(self, job: Literal["compile", "prove", "run"]) -> JobSettings:
        own = getattr(self, job)
        return JobSettings(
            **{key: getattr(own, key) or getattr(self, key) for key in JobSettings.model_fields}
        )
