"""The three contexts that steps run in.

A context is frozen. A step returns a copy that also holds what the step made.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.compile.context import BuildContext
from buildkit.errors import PreflightError
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.options import BuildOptions, PriorWork
from buildkit.process import Runner
from buildkit.releases.activation import own_variables, run_time_variables
from buildkit.site.layout import Layout
from buildkit.site.model import Site
from buildkit.store.builds import Build
from buildkit.store.locks import SiteLock
from buildkit.store.runs import Run
from buildkit.store.wheels import Compiled
from buildkit.toolchain.host_probe import HostProbe


@dataclass(frozen=True)
class LockContext:
    """From a manifest to a lock file."""

    host: HostProbe
    layout: Layout
    options: BuildOptions
    prior: PriorWork
    reporter: Reporter
    run: Run
    #: The names of all steps up to `options.until`.
    wanted: Sequence[str]
    #: Asks the scheduler what it would refuse, if the run is to submit jobs.
    scheduler_refusals: Callable[[], list[PreflightError]] = list
    lock: LockFile | None = None


@dataclass(frozen=True)
class CompileContext(BuildContext):
    """From a lock file to an installed build."""

    reporter: Reporter
    run: Run
    force: bool
    trial: bool
    #: An earlier job began this compile.
    resumes: bool
    #: The finished wheel, once it has been found or compiled.
    compiled: Compiled | None = None
    #: The group's folder, if the wheel was found there.
    wheel_origin: Path | None = None
    #: The group's wheel for this key is damaged or out of date.
    replaces_shared_wheel: bool = False
    #: The patched source waits in the tree's staging folder.
    is_staged: bool = False

    @property
    def needs_tree(self) -> bool:
        """False if the build or its wheel exists already."""
        return not self.build.is_recorded and not self.compiled


@dataclass(frozen=True)
class ProofRequest:
    build: Build
    #: The manifest as it is now, for its launch settings.
    site: Site
    layout: Layout
    environment: Environment
    site_lock: SiteLock
    #: Why `current` must stay, if it must. Such a proof neither promotes a build nor marks it
    #: failed.
    keep_current: str | None
    #: A further test of a proved build. It returns why the build must not become `current`.
    pre_promote_check: Callable[[Build], str | None] | None = None


@dataclass(frozen=True)
class ProofContext:
    """From an installed build to `current`."""

    request: ProofRequest
    reporter: Reporter
    run: Run
    #: The working folder. It is empty, so that no source tree shadows torch, and all nodes see it.
    folder: Path
    #: Whether `verify` first hashes the build's files.
    checks_contents: bool
    #: Whether the ranks of `smoke` describe torch, so that `verify` need not import it.
    verifies_on_ranks: bool = False
    #: How many GPUs torch sees on this host.
    gpus: int = 0
    #: Why `pre_promote_check` rejected the build.
    rejection: str | None = None

    def runner(self, log: Path) -> Runner:
        """Returns a runner with the variables that the build's users get."""
        build, launch = self.request.build, self.request.site.launch
        own = own_variables(build.record.lock.toolchain, launch, build.prefix)
        return Runner(run_time_variables(own, self.request.environment), log, self.folder)
