"""Comparing two views for `diff`, and ranking each difference by how likely it is to matter."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from buildkit.errors import BuildkitError
from buildkit.lock.changes import Change, changed_inputs
from buildkit.lock.lockfile import LockFile
from buildkit.support.archive import printable
from buildkit.support.views import View

Weight = Literal["likely", "other", "noise"]

_TUNING = r"(LD_(PRELOAD|LIBRARY_PATH)|PYTHON(PATH|HOME)|(MPI\w*|MVP|MV2|OMPI|UCX|FI|NCCL)_\w+)"
#: The differences that are likely to matter, in the order in which they are shown.
_LIKELY = [
    re.compile(pattern)
    for pattern in (
        "site",
        "MPI backend|build.backend",
        "libmpi.*",
        "MPI modules",
        "MPI",
        "launcher",
        "local edits|source files|patch .*",
        "modules",
        "C.* compiler|GPU toolkit",
        "commit|submodule .*|torch|installed torch",
        "(CPU|GPU) architectures?|GPU vendor|GPUs|platform|strategy",
        r"variable ((USE|BUILD|CMAKE)_(?!.*(COMPILER|PATH))\w+|\w*FLAGS|DEBUG)",
        "Python|nccl|cudnn|blas|nvshmem|package numpy|container|limit locked memory",
        rf"manifest launch\.(launcher|args|env\..*)|run-time variable {_TUNING}",
        "import torch",
    )
]
_NOISE = re.compile(
    r"host|user|job|limit (processes|pending signals)|manifest scheduler\.account"
    r"|variable LOADEDMODULES|run-time variable ((OLD)?PWD|HOME|TMPDIR|XDG_\w+|VIRTUAL_ENV"
    r"|LOADEDMODULES|BUILDKIT_\w+|MASTER_\w+|\w*VISIBLE_DEVICES|OMPI_COMM_\w+"
    r"|(SLURMD?|SBATCH|SRUN|PBS|PALS|PMIX?)_(?!MPI_TYPE|MCA_)\w+)"
)
_HOME = re.compile(r"(?<![\w/])/(home\d*|users?)(/\d+)?/[\w.-]+")


@dataclass(frozen=True)
class Difference:
    what: str
    #: None if that side has no value. For a list, these are the entries that the other side lacks.
    a: str | None
    b: str | None
    weight: Weight


def compare(a: View, b: View) -> list[Difference]:
    """The differences, most important first. If all are noise, the two count as the same."""
    changes = {change.input: change for change in _changes(a, b)}
    differences = [_weighted(change, a, b) for change in changes.values()]
    if any(found.what == "libmpi" and found.weight != "noise" for found in differences):
        differences = [found for found in differences if found.what != "libmpi's content"]
    return sorted(differences, key=lambda found: (found.weight == "noise", _rank(found.what)))


def _changes(a: View, b: View) -> Iterator[Change]:
    """A name can come up more than once, and `compare` keeps its last change."""
    first, second = _lock(a, b), _lock(b, a)
    facts = [(a.facts, b.facts)]
    if first and second:
        yield from _built_differently(first, second, "local edits" in a.facts.keys() & b.facts)
    else:
        facts.append((a.built, b.built))
    for kind in sorted(a.lists.keys() & b.lists.keys()):
        ours, theirs = a.lists[kind], b.lists[kind]
        # A lock file lists no package that comes with a Python.
        unlisted = {"pip", "setuptools"} & (ours.keys() ^ theirs) if kind == "package" else set()
        for name in sorted({*ours, *theirs} - unlisted):
            if ours.get(name) != theirs.get(name):
                yield Change(f"{kind} {name}", ours.get(name), theirs.get(name))
    for ours, theirs in facts:
        for name in ours:
            if name in theirs and ours[name] != theirs[name]:
                yield Change(name, ours[name], theirs[name])


def _lock(view: View, other: View) -> LockFile | None:
    with contextlib.suppress(BuildkitError):  # The site's patches may not fit that release.
        if view.lock_for and other.lock:
            return view.lock_for(other.lock)
    return view.lock


def _built_differently(a: LockFile, b: LockFile, edits_are_known: bool) -> Iterator[Change]:
    """Leaves out changes that only reflect how the source is pinned: by files or by commits."""
    is_mixed = bool(a.source.snapshot) != bool(b.source.snapshot)
    for change in changed_inputs(_without_secret_digests(a), _without_secret_digests(b)):
        is_about_pin = change.input.startswith(("submodule ", "source files"))
        is_told_elsewhere = edits_are_known and change.input == "local edits"
        if not (is_mixed and is_about_pin) and not is_told_elsewhere:
            yield change


def _without_secret_digests(lock: LockFile) -> LockFile:
    """They are salted for each user, and removed from bundles, so they cannot be compared."""
    extras = [extra.model_copy(update={"secrets": None}) for extra in lock.extras]
    return lock.model_copy(update={"secrets": None, "extras": extras})


def _rank(what: str) -> int:
    return next((n for n, pattern in enumerate(_LIKELY) if pattern.fullmatch(what)), len(_LIKELY))


def _weighted(change: Change, a: View, b: View) -> Difference:
    what, before, after = change.input, change.before, change.after
    is_noise = _NOISE.fullmatch(what) or _normalised(before, a) == _normalised(after, b)
    if before is not None and after is not None and re.search("PATH$|modules$|^GPU", what):
        before, after = _only_in(before, a, after, b), _only_in(after, b, before, a)
        if not before and not after and not is_noise:
            before, after = change.before, change.after  # The same entries, in another order.
    weight: Weight = "noise" if is_noise else "likely" if _rank(what) < len(_LIKELY) else "other"
    shown = [printable(side) if side else None for side in (before, after)]
    return Difference(printable(what), shown[0], shown[1], weight)


def _only_in(ours: str, view: View, theirs: str, other: View) -> str:
    known = _normalised(theirs, other).split(":")
    return ":".join(entry for entry in ours.split(":") if _normalised(entry, view) not in known)


def _normalised(value: str | None, view: View) -> str:
    """Replaces user names, home folders and build folders by placeholders."""
    text = re.sub(r"[^\s:]*/builds/[^/\s:]+-[0-9a-f]{8}(-\d+)?", "$BUILD", value or "")
    for folder in sorted(view.folders.values(), key=len, reverse=True):
        if len(folder.rstrip("/")) > len("/tmp"):
            text = re.sub(rf"{re.escape(folder.rstrip('/'))}(?![\w.-])", "~", text)
    if view.user:
        text = re.sub(rf"(?<=/){re.escape(view.user)}(?![\w.-])", "$USER", text)
    return _HOME.sub("~", text)
