"""The jobs that a site's build and its training ask the scheduler for."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from buildkit.schedulers import SCHEDULERS
from buildkit.schedulers.base import JobShape
from buildkit.site.model import Site
from buildkit.site.scheduler import JobSettings, Scheduler
from buildkit.site.values import wall_seconds

Task = Literal["check", "compile", "prove"]

_FULL_COMPILE_TIME, _SHORT_TIME = "6:00:00", "0:20:00"
_CHECK_SECONDS = 10 * 60
#: For `launch --submit`, unless --time or scheduler.run gives another.
_DEFAULT_RUN_TIME = "1:00:00"


def build_jobs(
    site: Site, scheduler: Scheduler, *, compiles: bool = True, proves: bool = True
) -> dict[str, Task]:
    """Each job's name with its task, in the order of submission."""
    jobs: dict[str, Task] = {"check": "check"} if compiles and proves else {}
    if compiles:
        parts = scheduler.compile_jobs if _takes_hours(site) else 1
        jobs |= {f"compile-{part}": "compile" for part in range(1, parts + 1)}
    if proves:
        jobs["prove"] = "prove"
    return jobs


def build_job_shape(
    site: Site, scheduler: Scheduler, name: str, task: Task, folder: Path
) -> JobShape:
    compiles = task == "compile"
    settings = scheduler.settings("compile" if compiles else "prove")
    default = _FULL_COMPILE_TIME if compiles and _takes_hours(site) else _SHORT_TIME
    seconds = wall_seconds(settings.time or default)
    return JobShape(
        name=f"buildkit-{name}",
        settings=settings,
        seconds=min(seconds, _CHECK_SECONDS) if task == "check" else seconds,
        nodes=1 if compiles else 2,
        per_node=1,
        wants_whole_nodes=compiles,
        output=folder / f"{name}.out",
    )


def _run_settings(scheduler: Scheduler) -> JobSettings:
    """Returns the settings of `launch --submit`, which by default copy the proof's GPU request."""

    def gpu_options(settings: JobSettings) -> list[str]:
        asks = SCHEDULERS[scheduler.kind].asks_for_gpus
        return [w for words in settings.grouped_options if asks(" ".join(words)) for w in words]

    settings, inherited = scheduler.settings("run"), gpu_options(scheduler.prove)
    if scheduler.run.options or gpu_options(settings) or not inherited:
        return settings
    return settings.model_copy(update={"options": (*(settings.options or ()), *inherited)})


def launch_job_shape(site: Site, scheduler: Scheduler, folder: Path) -> JobShape:
    """The job of a `launch --submit` that has no other flags."""
    settings = _run_settings(scheduler)
    return JobShape(
        name="buildkit-launch",
        settings=settings,
        seconds=wall_seconds(settings.time or _DEFAULT_RUN_TIME),
        nodes=1,
        per_node=site.gpu.per_node,
        gpus=0 if site.gpu.vendor == "none" else site.gpu.per_node,
        wants_whole_nodes=True,
        output=folder / "launch.out",
    )


def planned_jobs(site: Site, scheduler: Scheduler, folder: Path) -> list[JobShape]:
    """A first build's jobs, then that of `launch --submit`."""
    jobs = build_jobs(site, scheduler).items()
    shapes = [build_job_shape(site, scheduler, name, task, folder) for name, task in jobs]
    return [*shapes, launch_job_shape(site, scheduler, folder)]


def _takes_hours(site: Site) -> bool:
    return site.build.is_full or any(not e.prebuilt for e in site.extras.values())
