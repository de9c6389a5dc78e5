"""The `compile` step: make the wheel, and share it with the group."""

from __future__ import annotations

from dataclasses import replace

from buildkit.errors import CompileError
from buildkit.files import scratch_beside
from buildkit.pipeline.contexts import CompileContext
from buildkit.pipeline.reuse import share_wheel, why_not_shared
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.strategies import strategy_of
from buildkit.site.model import Site
from buildkit.store.wheels import Compiled, keep_compiled


class Compile(Step[CompileContext]):
    name, exit_code = "compile", CompileError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        return f"{strategy_of(site).compiles}, {jobs} jobs"

    def shell(self, script: ScriptWriter) -> list[str]:
        return strategy_of(script.site).shell_compile(script.site)

    def run(self, ctx: CompileContext, report: StepReport) -> CompileContext:
        # A develop tree may hold the user's edits, so it is always compiled.
        if ctx.needs_tree or ctx.is_develop:
            ctx = replace(ctx, compiled=_compile(ctx, report))
        else:
            origin = f", from {ctx.wheel_origin}" if ctx.wheel_origin else ""
            report.reused(ctx.compiled.wheel.file + origin if ctx.compiled else "")
        if refusal := why_not_shared(ctx.lock):
            ctx.reporter.note(f"cache.wheels is not used: {refusal}.")
        share_wheel(ctx, ctx.lock.compile_key, replaces=ctx.replaces_shared_wheel)
        return ctx


def _compile(ctx: CompileContext, report: StepReport) -> Compiled | None:
    """Returns None for a develop build, which has no wheel."""
    strategy, report.detail = strategy_of(ctx.lock.site), f"{ctx.jobs} jobs"
    with scratch_beside(ctx.layout.cache / "compiled" / "wheel") as output:
        with ctx.caching_compilers(report.log) as count:
            try:
                outside = strategy.compile(ctx, report.log, ctx.reporter, output)
            finally:
                report.cache = count()
        if cache := report.cache:
            report.detail += f", {cache.misses:,} files compiled, {cache.hits:,} cached"
        if ctx.is_develop:
            return None
        wheels = list(output.glob("*.whl"))
        if len(wheels) != 1:
            raise CompileError(
                f"The compile exited with status 0, but made {len(wheels)} wheels.",
                fix="Read the log for what it did instead.",
            )
        key, lacks = ctx.lock.compile_key, strategy.lacks(ctx)
        return keep_compiled(ctx.wheelhouse(report.log), key, wheels[0], lacks, outside)
