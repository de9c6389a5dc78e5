"""The `install` step: put the wheel and the extras into a new virtual environment."""

from __future__ import annotations

import functools

from buildkit import __version__
from buildkit.errors import CompileError
from buildkit.extras.install import install_extras
from buildkit.pipeline.contexts import CompileContext
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.strategies import strategy_of
from buildkit.site.model import Site
from buildkit.store.builds import Record
from buildkit.store.guard import guard_of, install_guard
from buildkit.store.outside_files import OutsideFiles, build_file
from buildkit.store.runs import now
from buildkit.store.shared_packages import link_identical
from buildkit.store.wheel_install import site_packages, unmet_requirements


class Install(Step[CompileContext]):
    name, exit_code = "install", CompileError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        place = "an editable tree" if site.build.install == "develop" else "into a new prefix"
        return (
            f"{place}, then compile and install {', '.join(site.extras)}" if site.extras else place
        )

    def shell(self, script: ScriptWriter) -> list[str]:
        return ["cd ..", "python -m pip install wheel/*.whl"]

    def run(self, ctx: CompileContext, report: StepReport) -> CompileContext:
        lock, build, compiled = ctx.lock, ctx.build, ctx.compiled
        if build.is_recorded:
            report.reused(f"build {build.id}")
            return ctx
        ctx.prefix_venv(report.log)
        if compiled:
            ctx.prefix_mark.unlink()  # If this is cut short, the next run starts afresh.
            ctx.wheelhouse(report.log).install(build.prefix, [compiled.wheel])
        wheel = compiled.wheel if compiled else None
        extras = install_extras(ctx, wheel, report.log, ctx.reporter, force=ctx.force)
        unmet = "\n".join(unmet_requirements(build.prefix, lock.toolchain.python.version))
        if unmet and not lock.foreign_torch:
            raise CompileError(
                unmet, fix="The source must list its requirements in setup.py or pyproject.toml."
            )
        if not lock.is_mutable:
            # A build without the guard is mutable, or shows its use by its libraries' access times.
            if (earlier := ctx.earlier_prefix) and guard_of(earlier):
                link_identical(build.prefix, earlier)
            install_guard(site_packages(build.prefix))
        ctx.write_bytecode(report.log)
        wheels = filter(None, [compiled, *(extra.compiled for extra in extras)])
        read = (each.outside for each in wheels if each.outside)
        functools.reduce(OutsideFiles.plus, read, OutsideFiles()).save(build_file(build.prefix))
        build.complete(
            Record(
                id=build.id,
                created=now(),
                tool=__version__,
                run=ctx.run.start.id,
                compile_key=lock.compile_key,
                build_key=lock.build_key,
                trial=ctx.trial,
                mutable=lock.is_mutable,
                lacks=compiled.lacks if compiled else strategy_of(lock.site).lacks(ctx),
                wheel=wheel,
                lock=lock,
            )
        )
        report.detail = ", ".join([f"build {build.id}", *(extra.summary for extra in extras)])
        return ctx
