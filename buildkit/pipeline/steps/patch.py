"""The `patch` step: write the pinned source with its patches into the tree."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path

from buildkit.errors import SourceError
from buildkit.files import remove
from buildkit.gpu import gpu_vendor
from buildkit.pipeline.contexts import CompileContext
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.strategies import strategy_of
from buildkit.site.model import Site
from buildkit.source.backend_choice import files_to_fetch
from buildkit.source.git import mark_commit
from buildkit.source.kinds import export_source
from buildkit.source.patches import apply_patches

_SUITS = """\
suits() {
    python -c 'import sys; from packaging import specifiers, version
release = version.Version(open("version.txt").read()).base_version
sys.exit(release not in specifiers.SpecifierSet(sys.argv[1]))' "$1"
}"""


class ApplyPatches(Step[CompileContext]):
    name, exit_code = "patch", SourceError.exit_code

    def describe(self, site: Site, jobs: int) -> str:
        patches = site.patches if site.compiles_source else ()
        return ", ".join(Path(series).name for series in patches) or "no patches"

    def shell(self, script: ScriptWriter) -> list[str]:
        site = script.site
        series = script.series if site.compiles_source else ()
        only = "".join(f" --include={path}" for path in files_to_fetch(site))
        lines = ["python -m pip install packaging", _SUITS] if series else []
        for patch, versions in (entry for one in series for entry in one.patches):
            text = shlex.quote(script.redactor.patch(patch.text, message_only=True))
            apply = f"printf %s {text} | GIT_DIR=/dev/null git apply{only}"
            lines.append(f"! suits {shlex.quote(str(versions))} || {apply}")
        # Only now, because a patch may change the requirements.
        return [*lines, strategy_of(site).shell_packages(script)]

    def run(self, ctx: CompileContext, report: StepReport) -> CompileContext:
        if not ctx.needs_tree:
            report.reused("")
            return ctx
        lock, tree = ctx.lock, ctx.tree
        if lock.site.cache.trees and not ctx.local_disk:
            ctx.reporter.note(
                f"Compiling in the workspace: cache.trees, {lock.site.cache.trees}, is not set."
            )
        ctx.make_tree_home()
        if not lock.compiles_source:
            tree.source.mkdir(exist_ok=True)  # The compile's commands start there.
            report.skipped("buildkit's backend needs no source")
            return ctx
        # A develop tree is written once. From then on it is the user's.
        is_users = ctx.is_develop and tree.source.exists()
        if is_users or tree.holds(lock.tree_key):
            if not (is_users and (tree.source / ".git/index").exists()):
                _mark_commit(ctx, report.log)
            report.reused("the tree is kept as it is" if is_users else "the tree is up to date")
            return ctx
        access, only = ctx.access(report.log), files_to_fetch(lock.site)
        remove(tree.staging)
        export_source(lock.source, access, tree.staging)
        present = apply_patches(lock.patches, tree.staging, access.runner, only)
        report.detail = ", ".join(dict.fromkeys(p.name.partition("/")[0] for p in lock.patches))
        if present:
            report.detail += f" (already applied: {', '.join(p.name for p in reversed(present))})"
        if needs_hipify(lock.site):
            return replace(ctx, is_staged=True)
        update_tree(ctx, report)
        return ctx


def needs_hipify(site: Site) -> bool:
    vendor = gpu_vendor(site)
    return vendor is not None and vendor.needs_hipify


def update_tree(ctx: CompileContext, report: StepReport) -> None:
    """Moves the finished staging folder into the tree that is compiled."""
    ctx.tree.keep_commit_out_of_headers()
    saved = ctx.run.logs / "edited"
    if edited := ctx.tree.save_edits(saved):
        ctx.reporter.note(
            f"Someone edited {', '.join(edited[:3])}{' and more' * (len(edited) > 3)} in the "
            f"workspace's tree. The edits are not part of this build, and are saved in {saved}."
        )
    changed = ctx.tree.adopt_staging(ctx.lock.tree_key)
    _mark_commit(ctx, report.log)
    report.detail = "; ".join(filter(None, [report.detail, f"{changed:,} files written"]))


def _mark_commit(ctx: CompileContext, log: Path) -> None:
    if ctx.lock.site.build.is_full:
        mark_commit(ctx.lock.source, ctx.access(log), ctx.tree.source, whole=ctx.is_develop)
