"""The options of one run of the pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.lock.lockfile import LockFile

TRIAL = "--ref, --source, --set or --strategy was used"


@dataclass(frozen=True)
class BuildOptions:
    """The flags of `build`."""

    until: str = "promote"
    force: bool = False
    here: bool = False
    offline: bool = False
    #: The manifest was overridden. The build is then promoted or marked failed only with `promote`.
    trial: bool = False
    promote: bool = False
    #: Checks of `doctor` to leave out.
    skip: tuple[str, ...] = ()
    #: On a site with a scheduler, submit jobs also from inside one.
    submit: bool = False
    #: Return once the jobs are submitted.
    detach: bool = False
    #: How long one job may wait in the queue before the run ends as not run.
    queue_seconds: int | None = None
    #: A folder that `fetch --to` wrote, to use in place of the network.
    carried: Path | None = None
    #: The folder for the logs. Default: a new one.
    logs: Path | None = None

    @property
    def keep_current(self) -> str | None:
        """Why an existing `current` should stay, if it should."""
        return TRIAL if self.trial and not self.promote else None


@dataclass(frozen=True)
class PriorWork:
    """What `nightly`, `reproduce` and the jobs of a build know from earlier runs."""

    #: The lock file that the login node pinned for this job.
    pinned: LockFile | None = None
    #: An earlier job began this compile, so `force` must not discard its work.
    resumes: bool = False
    #: Builds that were rolled back. If the inputs match one of them, `current` is proved instead.
    rolled_back: tuple[str, ...] = ()
    #: An earlier build's lock file, whose commits, patches and packages `fetch` takes again.
    repeat: LockFile | None = None
    #: Other workspaces' caches, which `fetch` only reads, for what the network no longer has.
    fallback_caches: tuple[Path, ...] = ()
    #: Variables that a build made by hand had. They overrule those that follow from the manifest.
    as_built: Mapping[str, str] = field(default_factory=dict)
    #: The build that is repeated ran its source's own backend without the guard.
    unguarded: bool = False
