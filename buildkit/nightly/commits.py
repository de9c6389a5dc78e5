"""The commits between two builds."""

from __future__ import annotations

import os
from pathlib import Path

from buildkit.nightly.nights import Commit
from buildkit.process import Runner
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.mirror import Mirror

_LISTED = 20
_DEEPEST_FETCH = 1000
_FETCH_SECONDS = 120


def commits_between(old: str, new: str, source: Source, access: Access) -> tuple[list[Commit], int]:
    """The newest commits in old..new, and the number of all. Raises if git cannot tell."""
    if source.path:
        return _log(old, new, access.runner.with_cwd(Path(source.path)))
    url = source.git or (source.fallback and source.fallback.git)
    if not url:
        return [], 0
    mirror = Mirror(url, access)
    if mirror.probe("merge-base", old, new).ok:
        return _log(old, new, access.runner.with_env({"GIT_DIR": str(mirror.path)}))
    # The backend strategy keeps no mirror, and a purged one has lost its history.
    with mirror.partial_clone(new, depth=_DEEPEST_FETCH, timeout=_FETCH_SECONDS) as partial:
        return _log(old, new, access.runner.with_env({"GIT_DIR": str(partial.path)}))


def _log(old: str, new: str, runner: Runner) -> tuple[list[Commit], int]:
    shape = ["--no-show-signature", "--encoding=UTF-8", "--format=%H%n%an%n%s"]
    done = runner.capture(["git", "log", "-z", *shape, f"{old}..{new}", "--"])
    text = os.fsencode(done.stdout).decode(errors="replace")
    entries = [entry.split("\n", 2) for entry in text.split("\0") if entry]
    listed = [Commit(id=id_, author=by, subject=says) for id_, by, says in entries[:_LISTED]]
    return listed, len(entries)
