"""The `hipify` step: translate the patched source for AMD GPUs."""

from __future__ import annotations

from dataclasses import replace

from buildkit.errors import SourceError
from buildkit.pipeline.contexts import CompileContext
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.steps.patch import needs_hipify, update_tree
from buildkit.pipeline.strategies import strategy_of
from buildkit.site.model import Site


class Hipify(Step[CompileContext]):
    name, exit_code = "hipify", SourceError.exit_code

    def applies_to(self, site: Site) -> bool:
        return needs_hipify(site) and site.compiles_source

    def describe(self, site: Site, jobs: int) -> str:
        return "translate the CUDA sources to HIP"

    def shell(self, script: ScriptWriter) -> list[str]:
        return strategy_of(script.site).shell_hipify(script.site)

    def run(self, ctx: CompileContext, report: StepReport) -> CompileContext:
        if not ctx.is_staged:
            report.reused("")
            return ctx
        strategy_of(ctx.lock.site).hipify(ctx, report.log)
        update_tree(ctx, report)
        return replace(ctx, is_staged=False)
