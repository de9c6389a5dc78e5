"""A build's exact environment: the one that its ranks run in, or the one that compiled it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from buildkit.compile.context import Workbench
from buildkit.errors import InputError
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.machine.modules import load_modules
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.strategies.full import cmake_runner
from buildkit.process import Runner
from buildkit.redaction import restored
from buildkit.releases.activation import own_variables, run_time_variables
from buildkit.releases.leases import leased
from buildkit.releases.selection import Selection, refuse_other_environment, select_build
from buildkit.site.layout import Places
from buildkit.site.manifest import Manifest
from buildkit.store.builds import Build, Builds
from buildkit.store.locks import SiteLock
from buildkit.store.site_lookup import locate_site


@contextmanager
def run_time_runner(
    manifest: Manifest, caller: Mapping[str, str], build_id: str, reporter: Reporter
) -> Iterator[Runner]:
    """As recorded: of the caller's variables, only those that pass through to any build.

    `clean` keeps the build while the context lasts, or the program that this process turns into.
    """
    places = locate_site(manifest, caller)[1]
    selection = select_build(places, caller, build_id) or Selection(Builds(places).chosen(None))
    lock = selection.build.record.lock
    environment = load_modules(lock.site.modules, caller)
    refuse_other_environment(selection, environment)
    reporter.note(f"Using {selection}.")
    tuning = restored(lock.site.launch.env, environment.variables)
    launch = lock.site.launch.model_copy(update={"env": tuning})
    own = own_variables(lock.toolchain, launch, selection.prefix)
    with leased(selection.build, caller):
        yield Runner(run_time_variables(own, environment))


def compile_time_runner(
    manifest: Manifest, caller: Mapping[str, str], build_id: str, reporter: Reporter
) -> Runner:
    """In the tree. Without an id it is the last attempt's, which may have failed."""
    places = locate_site(manifest, caller)[1]
    lock, build = _attempt(places, build_id)
    bench = Workbench(lock, places, build, caller)
    tree = bench.tree
    if not tree.source.is_dir():
        raise InputError(
            f"There is no tree at {tree.source}: it was purged, or never written.",
            fix="Run `build --force --until configure`, which writes it.",
        )
    if not bench.is_develop:
        state = "" if tree.holds(lock.tree_key) else " It no longer holds this build's source."
        reporter.note(f"The next `build` undoes edits to this tree.{state}")
    # Without a record, the build's environment is made afresh, and a run may be at work in it.
    site_lock = SiteLock(places.site_lock, Environment(caller).runner())
    with nullcontext() if build.is_recorded else site_lock, tempfile.NamedTemporaryFile() as log:
        is_full = lock.site.build.strategy == "full"
        runner = (cmake_runner if is_full else Workbench.compile_runner)(bench, Path(log.name))
    return runner.unlogged()


def _attempt(places: Places, build_id: str) -> tuple[LockFile, Build]:
    builds = Builds(places)
    if build_id:
        build = builds.get(build_id)
        return build.record.lock, build
    if not (newest := next(iter(places.lock_files()), None)):
        raise InputError(f"{places.site} has compiled nothing yet.", fix="Run `build` first.")
    lock = LockFile.load(newest)
    return lock, builds.matching(lock) or builds.reserve(lock)
