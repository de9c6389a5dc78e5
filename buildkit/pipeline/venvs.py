"""Moves a user's environment to another build, exports it to a file, and restores it from one."""

from __future__ import annotations

import contextlib
import getpass
from collections.abc import Mapping
from pathlib import Path

from buildkit.errors import InputError
from buildkit.machine.modules import load_modules
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.options import BuildOptions, PriorWork
from buildkit.pipeline.runner import run_build
from buildkit.process import Runner
from buildkit.releases.pins import add_pin
from buildkit.releases.user_venvs import (
    base_build_of,
    discard_overlay,
    make_overlay,
    missing_build_error,
    move_overlay,
    refuse_occupied,
)
from buildkit.releases.venv_export import ExportedVenv, export_venv
from buildkit.site.manifest import Manifest
from buildkit.store.builds import Build, Builds
from buildkit.store.site_lookup import locate_site


def _build_under(venv: Path) -> Build:
    if not (build := base_build_of(venv)):
        raise InputError(
            f"{venv} is not an environment on top of a build.",
            fix="Give --venv a folder that was created by `buildkit env --venv`.",
        )
    return build


def _runner(build: Build, environ: Mapping[str, str]) -> Runner:
    return load_modules(build.record.lock.site.modules, environ).runner()


def move_venv(
    manifest: Manifest, environ: Mapping[str, str], reporter: Reporter, venv: Path, build_id: str
) -> None:
    """By default to `current`. Its packages stay."""
    old, new = _build_under(venv), Builds(locate_site(manifest, environ)[1]).chosen(build_id)
    compiled = move_overlay(venv, old, new, _runner(new, environ))
    reporter.note(f"Moved {venv} from build {old.id} to build {new.id}.")
    if compiled and not (old.is_recorded and old.record.torch_version == new.record.torch_version):
        reporter.note(f"Reinstall what was compiled for the old torch: {', '.join(compiled)}.")


def export_to_file(reporter: Reporter, venv: Path, file: Path) -> None:
    if not (build := _build_under(venv)).is_recorded:
        raise missing_build_error(venv, build)
    exported = export_venv(venv, build, file)
    reporter.note(f"Exported build {build.id} and {len(exported.packages)} packages to {file}.")
    with contextlib.suppress(InputError, OSError):  # The file can make the build again.
        add_pin(build, getpass.getuser(), f"exported to {file}", replace=False)
        reporter.note(f"The build is pinned until you run: buildkit unpin --build {build.id}")
    for package in exported.local_packages:
        reporter.note(f"Whoever restores it must be able to read {package}")


def restore_venv(
    manifest: Manifest,
    environ: Mapping[str, str],
    reporter: Reporter,
    venv: Path,
    exported: ExportedVenv,
    *,
    build_id: str = "",
    may_compile: bool = False,
) -> None:
    """On the exported build, or on `build_id`. If it fails, no environment is left."""
    refuse_occupied(venv)
    builds = Builds(locate_site(manifest, environ)[1])
    build = builds.get(build_id) if build_id else exported.build_among(builds)
    build = build or _build_again(manifest, environ, reporter, exported, may_compile)
    runner = _runner(build, environ)
    try:
        make_overlay(venv, build, runner)
        reporter.note(f"Installing {len(exported.packages)} packages on build {build.id}.")
        exported.install(venv, runner)
    except BaseException:
        discard_overlay(venv, build)
        raise


def _build_again(
    manifest: Manifest,
    environ: Mapping[str, str],
    reporter: Reporter,
    exported: ExportedVenv,
    may_compile: bool,
) -> Build:
    """From the same commit, patches and packages, with this site's compilers and MPI."""
    record, site = exported.build_record, manifest.resolve(environ)[0]
    theirs = record.lock.site
    fits = (site.build.strategy, set(site.extras)) == (theirs.build.strategy, set(theirs.extras))
    if not (may_compile and fits) or record.mutable:
        wanted = f"the {theirs.build.strategy} strategy and the extras [{', '.join(theirs.extras)}]"
        again = f"To compile it again, add --site with a site of your own that has {wanted}. "
        raise InputError(
            f"{manifest.name} has no proved build like {exported.prefix}.",
            fix=f"{again * (not record.mutable)}To use another build instead, add --build ID.",
        )
    reporter.note(f"{manifest.name} has no build like {record.id}, so buildkit builds it again.")
    prior = PriorWork(repeat=record.lock)
    build = run_build(manifest, environ, BuildOptions(trial=True), prior, reporter).build
    assert build
    return build
