"""Submits all of a build's jobs from the login node, so that no job has to submit another."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from functools import cached_property

from buildkit.errors import BuildkitError, CommandError, PreflightError, SiteBusyError
from buildkit.files import digest_of, write_atomically
from buildkit.machine.environment import Environment
from buildkit.pipeline.contexts import LockContext
from buildkit.pipeline.jobs.scripts import (
    check_submission,
    job_script,
    keep_tool,
    open_batch,
    tool_command,
)
from buildkit.pipeline.options import BuildOptions
from buildkit.pipeline.steps import names_until
from buildkit.schedulers import SCHEDULERS
from buildkit.schedulers.allocation import Allocation, current_allocation
from buildkit.schedulers.base import JOB_LIMIT, After, BatchSystem, JobShape
from buildkit.schedulers.job_shapes import build_job_shape, build_jobs
from buildkit.site.model import Site
from buildkit.site.scheduler import Scheduler
from buildkit.store.builds import Build
from buildkit.store.chains import Chain, ChainJob, ChainSettings, ChainSpec
from buildkit.store.locks import HeldByJobsError, SiteLock
from buildkit.toolchain.host_probe import HostProbe

_TOO_MANY = (
    "The queue limits how many jobs a user may have, and this build needs several. Wait for your "
    "other jobs, lower scheduler.compile_jobs, or choose another queue."
)


def wants_jobs(site: Site, environ: Mapping[str, str], options: BuildOptions) -> bool:
    if not site.scheduler or options.here or "compile" not in names_until(options.until):
        return False
    if options.submit:
        return True
    submitter = SCHEDULERS[site.scheduler.kind].submitter
    # A backend compiles in minutes, so it is built in place if the scheduler is not installed.
    is_worth_it = site.build.is_full or Environment(environ).which(submitter) is not None
    return is_worth_it and not current_allocation(environ)


def is_same_request(
    chain: Chain, host_probe: HostProbe, options: BuildOptions, busy: SiteBusyError
) -> bool:
    """Whether the site is held by jobs that an identical command submitted earlier."""
    holds_site = isinstance(busy, HeldByJobsError) and busy.jobs == chain.ids
    return holds_site and chain.spec.request == _request_of(host_probe, options)


def _request_of(host_probe: HostProbe, options: BuildOptions) -> str:
    site = host_probe.manifest.resolve(host_probe.environment.variables)[0]
    flags = [options.until, options.force, options.trial, options.promote]
    return digest_of([site.model_dump(mode="json"), flags])


class ChainSubmission:
    def __init__(self, ctx: LockContext) -> None:
        self.ctx, self._site, self._environ = ctx, ctx.host.site, ctx.host.environment.environ
        self._folder = ctx.layout.jobs / ctx.run.start.id

    def check_submission(self) -> list[PreflightError]:
        """Returns the scheduler's refusal of the jobs, if any, before anything is fetched."""
        if "modules" in self.ctx.host.problems:  # Modules may set the account or provide sbatch.
            return []
        try:
            tasks = {job.task: job for job in self._jobs(compiles=True) if job.task != "check"}
            shapes = [self._shape(job) for job in tasks.values()]
            check_submission(self._system[1], shapes, self._environ)
        except PreflightError as refusal:
            return [refusal]
        return []

    def submit(self, built: Build | None, site_lock: SiteLock) -> Chain:
        """Submits the jobs and hands them the site's lock. With `built`, no job compiles."""
        assert self.ctx.lock
        options, (scheduler, batch) = self.ctx.options, self._system
        spec = ChainSpec(
            site=self.ctx.layout.site,
            submitted=self.ctx.run.start.started,
            scheduler=scheduler.kind,
            request=_request_of(self.ctx.host, options),
            jobs=self._jobs(compiles=built is None),
            workspace=str(self.ctx.layout.workspace),
            releases=str(self.ctx.layout.releases),
            logs=str(self.ctx.run.logs),
            lock=str(self.ctx.run.folder / "lock.json"),
            source=str(self.ctx.lock.source),
            carried=str(options.carried) if options.carried else None,
            build=built.id if built else None,
            until=options.until,
            force=options.force,
            trial=options.trial,
            promote=options.promote,
            skip=list(options.skip),
            rolled_back=list(self.ctx.prior.rolled_back),
        )
        chain = Chain(self._folder, spec)
        manifest = self._site.model_dump(mode="json", by_alias=True, exclude_none=True)
        settings = ChainSettings(manifest=manifest, as_built=dict(self.ctx.prior.as_built))
        settings.save(chain.settings, private=True)
        tool = keep_tool(self.ctx.layout)
        for job in spec.jobs:
            command = tool_command(tool, "job", "--chain", str(chain.folder), "--name", job.name)
            script = job_script(batch, self._shape(job), self._environ, f"exec {command}")
            write_atomically(chain.file(job, "sh"), script)
        chain.save()
        with site_lock.transfer_to_jobs() as hand_to:
            try:
                for index, job in enumerate(spec.jobs):
                    shape, after = self._shape(job), _after(job, spec.jobs[:index])
                    job_id = batch.submit(shape, chain.file(job, "sh"), self._environ, after)
                    spec.jobs[index] = job.model_copy(update={"id": job_id})
                    hand_to(Allocation(scheduler=scheduler.kind, job=job_id, nodes=shape.nodes))
                    chain.save()
            except BaseException as error:
                if isinstance(error, BuildkitError) and chain.ids and JOB_LIMIT.search(str(error)):
                    error.fix = _TOO_MANY
                # An incomplete chain cannot finish, so cancel the jobs already submitted.
                with contextlib.suppress(CommandError):
                    if chain.ids:
                        batch.cancel(chain.ids[::-1])
                raise
        return chain

    @cached_property
    def _system(self) -> tuple[Scheduler, BatchSystem]:
        return open_batch(self.ctx.host.manifest, self.ctx.host.environment)

    def _jobs(self, *, compiles: bool) -> list[ChainJob]:
        proves = "verify" in self.ctx.wanted
        jobs = build_jobs(self._site, self._system[0], compiles=compiles, proves=proves)
        return [ChainJob(name=name, task=task) for name, task in jobs.items()]

    def _shape(self, job: ChainJob) -> JobShape:
        return build_job_shape(self._site, self._system[0], job.name, job.task, self._folder)


def _after(job: ChainJob, earlier: list[ChainJob]) -> After:
    """A compile job runs only if the earlier ones failed. The proof needs any one to pass."""
    checks = [other.id for other in earlier if other.task == "check"]
    compiles = [other.id for other in earlier if other.task == "compile"]
    if job.task == "prove":
        return After(one_passed=compiles)
    return After(all_passed=checks, all_failed=compiles)
