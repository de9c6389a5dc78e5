"""The `install` step: put the wheel and the extras into a new virtual environment."""

from __future__ import annotations

import functools
from pathlib import Path

from buildkit import __version__
from buildkit.errors import CompileError
from buildkit.extras.install import InstalledExtra, install_extras
from buildkit.pipeline.backend_wheel import SecondWheel, install_second_wheel
from buildkit.pipeline.contexts import CompileContext
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.strategies import strategy_of
from buildkit.site.model import Site
from buildkit.store.builds import Record
from buildkit.store.guard import guard_of, install_guard
from buildkit.store.hard_links import link_identical
from buildkit.store.outside_files import OutsideFiles, build_file
from buildkit.store.runs import now
from buildkit.store.wheel_install import site_packages, unmet_requirements


class Install(Step[CompileContext]):
    name, exit_code = "install", CompileError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        place = "an editable tree" if site.build.install == "develop" else "into a new prefix"
        wheels = [*(["torch-mpi-backend"] if site.build.is_full else []), *site.extras]
        return f"{place}, then compile and install {', '.join(wheels)}" if wheels else place

    def shell(self, script: ScriptWriter) -> list[str]:
        return strategy_of(script.site).shell_install(script.site)

    def run(self, ctx: CompileContext, report: StepReport) -> CompileContext:
        lock, build, compiled = ctx.lock, ctx.build, ctx.compiled
        if build.is_recorded:
            report.reused(f"build {build.id}")
            if ctx.is_develop and (second := install_second_wheel(ctx, report.log)):
                changes = {"backend": lock.backend, "payload": lock.payload}
                amended = build.record.lock.model_copy(update=changes)
                build.amend(lock=amended, backend_wheel=second.compiled.wheel)
                report.detail += f", {second.summary}"
            return ctx
        ctx.prefix_venv(report.log)
        earlier = _prefix_to_link_to(ctx)
        if compiled:
            ctx.prefix_mark.unlink()  # If this is cut short, the next run starts afresh.
            # An extra's build may write into torch's files, so with extras they are linked later.
            link_to = None if lock.extras else earlier
            ctx.wheelhouse(report.log).install(build.prefix, [compiled.wheel], link_to)
            if lock.has_second_wheel and not lock.extras:
                ctx.write_bytecode(report.log)  # The second wheel's compile imports torch.
        wheel = compiled.wheel if compiled else None
        second = install_second_wheel(ctx, report.log)
        extras = install_extras(ctx, wheel, report.log, ctx.reporter, force=ctx.force)
        added: list[SecondWheel | InstalledExtra] = [second, *extras] if second else [*extras]
        unmet = "\n".join(unmet_requirements(build.prefix, lock.toolchain.python.version))
        if unmet and not lock.foreign_torch:
            raise CompileError(
                unmet, fix="The source must list its requirements in setup.py or pyproject.toml."
            )
        if earlier:
            link_identical(build.prefix, earlier)
        if not lock.is_mutable:
            install_guard(site_packages(build.prefix))
        ctx.write_bytecode(report.log)
        wheels = filter(None, [compiled, *(each.compiled for each in added)])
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
                backend_wheel=second.compiled.wheel if second else None,
                lock=lock,
            )
        )
        report.detail = ", ".join([f"build {build.id}", *(each.summary for each in added)])
        return ctx


def _prefix_to_link_to(ctx: CompileContext) -> Path | None:
    # A build without the guard is mutable, or shows its use by its libraries' access times.
    earlier = None if ctx.lock.is_mutable else ctx.earlier_prefix
    return earlier if earlier and guard_of(earlier) else None
