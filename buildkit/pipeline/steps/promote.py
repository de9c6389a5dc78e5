"""The `promote` step: publish the proved build, and point `current` at it."""

from __future__ import annotations

from buildkit.errors import ProofError
from buildkit.pipeline.contexts import ProofContext
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.releases.publication import Publisher
from buildkit.site.model import Site
from buildkit.store.builds import Builds


class Promote(Step[ProofContext]):
    name, exit_code = "promote", ProofError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        return "point `current` at the build"

    def run(self, ctx: ProofContext, report: StepReport) -> ProofContext:
        if ctx.rejection:
            report.skipped(ctx.rejection)
            return ctx
        request, builds = ctx.request, Builds(ctx.request.layout)
        build, keep_current = request.build, request.keep_current
        Publisher(request.layout).publish(
            build, request.site, request.environment, replace=not keep_current
        )
        current = builds.current()
        if current == build:
            report.reused("it is current already")
        elif build.record.mutable:
            report.skipped("it can change, so only `use` makes it current")
        elif current and keep_current:
            report.skipped(f"current stays at {current.id}: {keep_current} (see --promote)")
        else:
            request.site_lock.confirm()
            Publisher(request.layout).make_current(build)
            report.detail = f"current is {build.id}" + (f", was {current.id}" if current else "")
        return ctx
