"""The `configure` step: get the tree ready to compile, and check what was found."""

from __future__ import annotations

from buildkit.compile.build_folder import BuildFolder
from buildkit.errors import CompileError
from buildkit.pipeline.contexts import CompileContext
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.strategies import strategy_of
from buildkit.site.model import Site


class Configure(Step[CompileContext]):
    name, exit_code = "configure", CompileError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        return strategy_of(site).configures

    def shell(self, script: ScriptWriter) -> list[str]:
        return list(strategy_of(script.site).shell_configure)

    def run(self, ctx: CompileContext, report: StepReport) -> CompileContext:
        strategy, starts_afresh = strategy_of(ctx.lock.site), ctx.force and not ctx.resumes
        if not ctx.needs_tree or (not starts_afresh and strategy.is_configured(ctx)):
            report.reused("")
            return ctx
        if starts_afresh:
            BuildFolder(ctx.tree, ctx.lock).distrust()
        with ctx.caching_compilers(report.log):
            strategy.configure(ctx, report.log)
        mpi = ctx.lock.toolchain.mpi
        report.detail = f"{mpi.flavor} {mpi.version} in {mpi.home}"
        return ctx
