"""Finds what `clean` can delete apart from builds, by the names that buildkit gives such files."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Literal

from buildkit.files import remove
from buildkit.pipeline.steps import STEP_NAMES
from buildkit.site.layout import Layout
from buildkit.store.runs import RunResult, now
from buildkit.store.shared_packages import SET_NAME, foreign_file, shared_links

_DISCARDED = r"\..+\.[0-9a-f]{8}\.deleting"
#: From files.scratch_beside, and from doctor's test programs.
_SCRATCH = r"\..+\.[0-9a-f]{8}\.part|\.buildkit-[a-z0-9_]{8}"
_LAUNCH = r"[0-9a-f]{8}"
_COPY = r"[0-9a-f]{16}"
_TREE = r"(full|backend)-(none|cuda|rocm)"
_CACHE = r"mirrors|snapshots|packages|compiled|venvs|downloads|s?ccache"
_RUN = r"\d{8}-\d{6}\.\d{3}-[a-z]+-[0-9a-f]{4}"
_STEPS = (*STEP_NAMES, "submit", "bench", "launch")


def discard(path: Path) -> None:
    """Renames a folder before deleting it, so that a kill leaves no partial one under its name."""
    if path.is_dir() and not path.is_symlink() and not re.fullmatch(_DISCARDED, path.name):
        path = path.rename(path.with_name(f".{path.name}.{secrets.token_hex(4)}.deleting"))
    remove(path)


def disk_usage(path: Path, links_seen: Counter[int] | None = None) -> int:
    """The bytes that deleting it would free. A hard-linked file counts at its last link."""
    seen: Counter[int] = Counter() if links_seen is None else links_seen

    def blocks(file: str | Path) -> int:
        try:
            status = os.lstat(file)
        except OSError:  # It may be in use, and change.
            return 0
        if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
            seen[status.st_ino] += 1
            return status.st_blocks if seen[status.st_ino] == status.st_nlink else 0
        return status.st_blocks

    if path.is_symlink() or not path.is_dir():
        return 512 * blocks(path)
    tree = (f"{top}/{name}" for top, folders, files in os.walk(path) for name in (*folders, *files))
    return 512 * (blocks(path) + sum(map(blocks, tree)))


def _matching(pattern: str, folders: Iterable[Path]) -> Iterator[Path]:
    """The entries whose names match, except links and those of other users."""
    for folder in dict.fromkeys(folders):
        with contextlib.suppress(OSError):
            for path in sorted(p for p in folder.iterdir() if re.fullmatch(pattern, p.name)):
                if not path.is_symlink() and path.lstat().st_uid == os.geteuid():
                    yield path


def _is_older(path: Path, age: timedelta) -> bool:
    try:
        return now().timestamp() - path.lstat().st_mtime > age.total_seconds()
    except OSError:
        return False


def stale(
    layout: Layout, scratch_age: timedelta, launch_ages: Mapping[Path, timedelta]
) -> Iterator[tuple[Literal["scratch", "launch"], Path, str]]:
    """What killed runs left, each with its kind and why it can go."""
    stores, home = list(caches(layout)), layout.builds.parent
    folders = [
        *(layout.releases, home, layout.builds, layout.jobs, home / "packages", home / "tools"),
        *_matching(_RUN, [layout.runs]),
        *(layout.workspace, layout.trees, *trees(layout)),
        *(layout.cache, layout.cache / "tools", *stores, *_matching(r".+\.git", stores)),
    ]
    for path in _matching(_DISCARDED, [*folders, *launch_ages]):
        yield "scratch", path, "an earlier `clean` began to delete it"
    # This goes by age, because other sites' runs and `bench` do not hold this site's lock.
    for path in _matching(_SCRATCH, folders):
        if _is_older(path, scratch_age):
            yield "scratch", path, "left by a killed run"
    for path in _matching(_LAUNCH, launch_ages):
        if _is_older(path, launch_ages[path.parent]):
            yield "launch", path, "left by a killed launch"


def tool_copies(layout: Layout, age: timedelta) -> Iterator[Path]:
    """The copies of buildkit that jobs, or the site's module, stopped using at least `age` ago.

    They are not among `caches`, since a queued launch needs one and holds no lock.
    """
    for copy in _matching(_COPY, [layout.cache / "tools"]):
        if _is_older(copy.with_suffix(".json"), age):
            yield copy
    command = layout.builds.with_name("bin") / "buildkit"
    for copy in _matching(_COPY, [layout.builds.with_name("tools")]):
        if _is_older(command, age) and copy.name not in command.read_text(errors="replace"):
            yield copy


def package_sets(layout: Layout, going: Collection[Path] = ()) -> dict[Path, str | None]:
    """Each set of shared packages, with why it must stay once the builds in `going` are deleted."""
    folder = layout.builds.with_name("packages")
    if folder.is_symlink():  # Other sites' builds may use it too.
        return {}
    reasons: dict[Path, str | None] = dict.fromkeys(_matching(SET_NAME, [folder]))
    for prefix in sorted(set(layout.builds.glob("[!.]*/")).difference(going)):
        is_hidden = prefix.is_dir() and not os.access(prefix, os.R_OK | os.X_OK)
        for used in reasons if is_hidden else reasons.keys() & shared_links(prefix).values():
            reasons[used] = f"build {prefix.name} {'may use' if is_hidden else 'uses'} them"
    for path, reason in reasons.items():
        if not reason and (name := foreign_file(path)):
            reasons[path] = f"holds {name}, which buildkit did not put there"
    return reasons


def trees(layout: Layout) -> Iterator[Path]:
    """`extras` holds the trees of extra packages whose compile failed."""
    return _matching(f"{_TREE}|extras", [layout.trees])


def caches(layout: Layout) -> Iterator[Path]:
    return _matching(_CACHE, [layout.cache])


def old_logs(layout: Layout, age: timedelta, spared: Collection[str]) -> Iterator[Path]:
    """The step logs and job folders of old runs, except for the runs in `spared`.

    A submitted launch's folder stays: it holds the output of the user's program.
    """
    limit = f"{now() - age:%Y%m%d-%H%M%S}"
    wanted = [RunResult.load_if_intact(layout.runs / run / "result.json") for run in spared]
    spared_folders = {*spared, *(Path(run.logs).name for run in wanted if run)}
    for run in _matching(_RUN, [layout.runs]):
        if run.name < limit and run.name not in spared_folders:
            folders = [run, layout.logs / run.name] if layout.logs else [run]
            yield from _matching(rf"({'|'.join(_STEPS)})\.log", folders)
            yield from [layout.jobs / run.name] if (layout.jobs / run.name).is_dir() else []
