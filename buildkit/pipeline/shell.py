"""A build's exact environment: the one that its ranks run in, or the one that compiled it."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NoReturn

from buildkit.compile.context import BuildContext
from buildkit.errors import InputError
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.machine.modules import load_modules
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.strategies import strategy_of
from buildkit.process import Runner
from buildkit.redaction import restored
from buildkit.releases.activation import own_variables, run_time_variables
from buildkit.releases.leases import leased
from buildkit.releases.selection import Selection, refuse_other_environment, select_build
from buildkit.site.layout import Layout
from buildkit.site.manifest import Manifest
from buildkit.store.builds import Build, Builds
from buildkit.store.locks import SiteLock
from buildkit.store.site_lookup import locate_site


@contextmanager
def run_time_runner(
    manifest: Manifest, environ: Mapping[str, str], build_id: str, reporter: Reporter
) -> Iterator[Runner]:
    """Yields the build's recorded environment, plus the user's pass-through variables.

    `clean` keeps the build until the context ends or, after an exec, until that program exits.
    """
    layout = locate_site(manifest, environ)[1]
    selection = select_build(layout, environ, build_id) or Selection(Builds(layout).chosen(None))
    lock = selection.build.record.lock
    environment = load_modules(lock.site.modules, environ)
    refuse_other_environment(selection, environment)
    reporter.note(f"Using {selection}.")
    tuning = restored(lock.site.launch.env, environment.variables)
    launch = lock.site.launch.model_copy(update={"env": tuning})
    own = own_variables(lock.toolchain, launch, selection.prefix)
    with leased(selection.build, environ):
        yield Runner(run_time_variables(own, environment))


def compile_time_runner(
    manifest: Manifest, environ: Mapping[str, str], build_id: str, reporter: Reporter
) -> Runner:
    """Returns the compile's runner. The default is the last attempt, even if it failed."""
    layout = locate_site(manifest, environ)[1]
    lock, build = _attempt(layout, build_id)
    ctx = BuildContext(lock, layout, build, environ)
    tree = ctx.tree
    if not tree.source.is_dir():
        raise InputError(
            f"There is no tree at {tree.source}: it was purged, or never written.",
            fix="Run `build --force --until configure`, which writes it.",
        )
    if not ctx.is_develop:
        state = "" if tree.holds(lock.tree_key) else " It no longer holds this build's source."
        reporter.note(f"The next `build` undoes edits to this tree.{state}")
    # An unfinished build's environment is recreated here, so lock out a run that may be using it.
    site_lock = SiteLock(layout.site_lock, Environment(environ).runner())
    with nullcontext() if build.is_recorded else site_lock, tempfile.NamedTemporaryFile() as log:
        runner = strategy_of(lock.site).runner(ctx, Path(log.name))
    return runner.unlogged()


def _attempt(layout: Layout, build_id: str) -> tuple[LockFile, Build]:
    builds = Builds(layout)
    if build_id:
        build = builds.get(build_id)
        return build.record.lock, build
    if not (newest := next(iter(layout.lock_files()), None)):
        raise InputError(f"{layout.site} has compiled nothing yet.", fix="Run `build` first.")
    lock = LockFile.load(newest)
    return lock, builds.matching(lock) or builds.reserve(lock)


def exec_in(runner: Runner, program: list[str], label: str, environ: Mapping[str, str]) -> NoReturn:
    """Replaces this process with `program`, or with a shell whose prompt shows `label`.

    A child process would not do, because a shell needs the terminal for its job control.
    """
    env = dict(runner.env)
    if not program:
        program = ["bash", "--noprofile", "--norc"]  # Start-up files would load other modules.
        for_terminal = ("TERM", "TERMINFO", "COLORTERM", "LANG", "DISPLAY", "EDITOR")
        env = {name: environ[name] for name in for_terminal if name in environ} | env
        env["PS1"] = rf"(buildkit {label}) \W\$ "
    if runner.cwd:
        os.chdir(runner.cwd)
    if not (path := shutil.which(program[0], path=env["PATH"])):
        raise InputError(
            f"{program[0]} is not on this build's PATH.", fix="Give the program's whole path."
        )
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these; the program must not.
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(path, program, env)
