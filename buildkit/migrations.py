"""What earlier releases stored, and how to read it as today's formats.

`Stored.load` passes every file through `upgrade`, so the other modules see only today's fields.
This module works on plain JSON data, because it lies below the classes that describe the files.
The earlier forms of the cache keys are in lock/keys.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

Json = dict[str, Any]


def _lock(lock: Json) -> Json:
    """The first release had no `key_version`, and no digests of the tools' further files."""
    return {"key_version": 1, **lock, "toolchain": {"contents": {}, **lock["toolchain"]}}


_UPGRADES: dict[str, Callable[[Json], Json]] = {
    "buildkit-lock": _lock,
    "buildkit-record": lambda record: {**record, "lock": _lock(record["lock"])},
    # The first release did not list the outside files that a compile read.
    "buildkit-compiled": lambda compiled: {"outside": None, **compiled},
    # Nor did it note where pip took the packages from.
    "buildkit-packages": lambda resolution: {"origins": None, **resolution},
}


def upgrade(document: Json) -> Json:
    step = _UPGRADES.get(document["format"])
    return step(document) if step else document


def comparable_locks(old: Json, new: Json) -> tuple[Json, Json]:
    """Both lock files, without the differences that come only from the releases that wrote them."""
    old = {**old, "key_version": new["key_version"]}
    if not (old["toolchain"]["contents"] and new["toolchain"]["contents"]):
        old, new = ({**x, "toolchain": {**x["toolchain"], "contents": {}}} for x in (old, new))
    return old, new


def retirements_from_runs(
    current: str, since: datetime, runs: Iterable[tuple[str | None, datetime]]
) -> dict[str | None, datetime]:
    """When each build stopped being `current`. The first release stored no file for that.

    `runs` has the build and the end of each run that left its build as `current`, newest first.
    """
    successor: str | None = current
    retirements: dict[str | None, datetime] = {}
    for build, finished in runs:
        if build != successor:
            retirements.setdefault(build, since)
        successor, since = build, finished
    return retirements
