"""The steps from a lock file to an installed build: patch, hipify, configure, compile, install."""

from __future__ import annotations

import functools

from buildkit import __version__
from buildkit.compile.build_folder import BuildFolder
from buildkit.compile.context import BuildContext
from buildkit.errors import CompileError
from buildkit.extras.install import install_extras
from buildkit.files import remove, scratch_beside
from buildkit.pipeline.reuse import Reuse
from buildkit.pipeline.step_log import Step, Steps
from buildkit.pipeline.strategies.base import Strategy
from buildkit.source.git import mark_commit
from buildkit.source.kinds import export_source
from buildkit.source.patches import apply_patches
from buildkit.source.tree import Tree
from buildkit.store.builds import Record
from buildkit.store.outside_files import OutsideFiles, build_file
from buildkit.store.runs import now
from buildkit.store.wheel_install import unmet_requirements
from buildkit.store.wheels import Compiled, keep_compiled

MAKING_STEPS = ("patch", "hipify", "configure", "compile", "install")


class Making:
    """Each step does only what its completion mark does not vouch for."""

    def __init__(
        self,
        ctx: BuildContext,
        strategy: Strategy,
        steps: Steps,
        *,
        force: bool,
        trial: bool,
        resumes: bool = False,
    ) -> None:
        """`resumes` goes on with a stopped compile, whose configure stands despite `force`."""
        self._ctx, self._strategy, self._steps = ctx, strategy, steps
        self._force, self._trial, self._resumes = force, trial, resumes
        self._lock = ctx.lock
        self._reuse = Reuse(ctx, steps.reporter, steps.run.logs / "fetch.log")
        self._compiled: Compiled | None = None
        self._tree_is_ready = False

    @property
    def _tree(self) -> Tree:
        return self._ctx.tree

    def run(self, names: list[str]) -> None:
        ctx = self._ctx
        actions = {
            "patch": self._patch,
            "hipify": self._hipify,
            "configure": self._configure,
            "compile": self._compile,
            "install": self._install,
        }
        if names and not self._force and not self._lock.is_mutable and not ctx.build.is_recorded:
            self._compiled = self._reuse.find()
            if not self._compiled and (reason := self._reuse.why_not_found()):
                self._steps.reporter.note(reason)
        for name in names:
            with self._steps.step(name) as step:
                is_compile = name == "compile"
                # An editable tree may hold the user's edits, so it is compiled as it stands.
                if ctx.build.is_recorded and not (ctx.is_develop and is_compile):
                    step.reused(f"build {ctx.build.id}" if name == "install" else "")
                elif self._compiled and name != "install":
                    origin = f", from {self._reuse.origin}" if self._reuse.origin else ""
                    step.reused(self._compiled.wheel.file + origin if is_compile else "")
                else:
                    actions[name](step)
                if is_compile:
                    self._reuse.share(replace=self._force, trial=self._trial)

    def _patch(self, step: Step) -> None:
        lock, tree = self._lock, self._tree
        if lock.site.cache.trees and not self._ctx.local_disk:
            self._steps.reporter.note(
                f"Compiling in the workspace: cache.trees, {lock.site.cache.trees}, is not set."
            )
        if lock.secrets:  # CMake and ninja write the variables' values into the build folder.
            tree.home.mkdir(parents=True, exist_ok=True)
            tree.home.chmod(0o700)
        # A develop tree is written once. From then on it is the user's.
        is_users = self._ctx.is_develop and tree.source.exists()
        self._tree_is_ready = is_users or tree.holds(lock.tree_key)
        if self._tree_is_ready:
            if not (is_users and (tree.source / ".git/index").exists()):
                self._mark_commit(step)
            step.reused("the tree is kept as it is" if is_users else "the tree is up to date")
            return
        access = self._ctx.access(step.log)
        remove(tree.staging)
        export_source(lock.source, access, tree.staging)
        only = self._strategy.source_files
        present = apply_patches(lock.patches, tree.staging, access.runner, only)
        step.detail = ", ".join(dict.fromkeys(p.name.partition("/")[0] for p in lock.patches))
        if present:
            step.detail += f" (already applied: {', '.join(p.name for p in reversed(present))})"
        if lock.site.gpu.vendor != "rocm":
            self._adopt_staging(step)

    def _hipify(self, step: Step) -> None:
        if self._tree_is_ready:
            step.reused("")
            return
        self._strategy.hipify(self._ctx, step.log)
        self._adopt_staging(step)

    def _adopt_staging(self, step: Step) -> None:
        self._tree.keep_commit_out_of_headers()
        saved = self._steps.run.logs / "edited"
        if edited := self._tree.save_edits(saved):
            self._steps.reporter.note(
                f"Someone edited {', '.join(edited[:3])}{' and more' * (len(edited) > 3)} in the "
                f"workspace's tree. The edits are not part of this build, and are saved in {saved}."
            )
        changed = self._tree.adopt_staging(self._lock.tree_key)
        self._mark_commit(step)
        step.detail = "; ".join(filter(None, [step.detail, f"{changed:,} files written"]))

    def _mark_commit(self, step: Step) -> None:
        ctx = self._ctx
        if not self._strategy.source_files:
            access = ctx.access(step.log)
            mark_commit(self._lock.source, access, self._tree.source, whole=ctx.is_develop)

    def _configure(self, step: Step) -> None:
        if self._force and not self._resumes:
            BuildFolder(self._tree, self._lock).distrust()
        elif self._strategy.is_configured(self._ctx):
            step.reused("")
            return
        with self._ctx.caching_compilers(step.log):
            self._strategy.configure(self._ctx, step.log)
        mpi = self._lock.toolchain.mpi
        step.detail = f"{mpi.flavor} {mpi.version} in {mpi.home}"

    def _compile(self, step: Step) -> None:
        ctx = self._ctx
        step.detail = f"{ctx.jobs} jobs"
        with scratch_beside(ctx.layout.cache / "compiled" / "wheel") as output:
            with ctx.caching_compilers(step.log) as count:
                try:
                    outside = self._strategy.compile(ctx, step.log, self._steps.reporter, output)
                finally:
                    step.cache = count()
            if step.cache:
                step.detail += f", {step.cache.misses:,} files compiled, {step.cache.hits:,} cached"
            if ctx.is_develop:
                return
            wheels = list(output.glob("*.whl"))
            if len(wheels) != 1:
                raise CompileError(
                    f"The compile exited with status 0, but made {len(wheels)} wheels.",
                    fix="Read the log for what it did instead.",
                )
            key, lacks = self._lock.compile_key, self._strategy.lacks(ctx)
            wheelhouse = ctx.wheelhouse(step.log)
            self._compiled = keep_compiled(wheelhouse, key, wheels[0], lacks, outside)

    def _install(self, step: Step) -> None:
        ctx, lock, compiled = self._ctx, self._lock, self._compiled
        build = ctx.build
        ctx.prefix_venv(step.log)
        if compiled:
            ctx.prefix_mark.unlink()  # If this is cut short, the next run starts afresh.
            ctx.wheelhouse(step.log).install(build.prefix, [compiled.wheel])
        wheel = compiled.wheel if compiled else None
        extras = install_extras(ctx, wheel, step.log, self._steps.reporter, force=self._force)
        unmet = "\n".join(unmet_requirements(build.prefix, lock.toolchain.python.version))
        if unmet and not lock.foreign_torch:
            raise CompileError(
                unmet, fix="The source must list its requirements in setup.py or pyproject.toml."
            )
        ctx.write_bytecode(step.log)
        wheels = filter(None, [compiled, *(extra.compiled for extra in extras)])
        read = (each.outside for each in wheels if each.outside)
        functools.reduce(OutsideFiles.plus, read, OutsideFiles()).save(build_file(build.prefix))
        build.complete(
            Record(
                id=build.id,
                created=now(),
                tool=__version__,
                run=self._steps.run.start.id,
                compile_key=lock.compile_key,
                build_key=lock.build_key,
                trial=self._trial,
                mutable=lock.is_mutable,
                lacks=compiled.lacks if compiled else self._strategy.lacks(ctx),
                wheel=wheel,
                lock=lock,
            )
        )
        step.detail = ", ".join([f"build {build.id}", *(extra.summary for extra in extras)])
