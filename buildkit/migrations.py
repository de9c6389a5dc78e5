"""What earlier releases stored, and how to read it as today's formats.

`Stored.load` passes every file through `upgrade`, so the other modules see only today's fields.
This module works on plain JSON data, because it lies below the classes that describe the files.
The earlier forms of the cache keys are in lock/keys.py.
"""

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
    # The first release did not record where pip took the packages from.
    "buildkit-packages": lambda resolution: {"origins": None, **resolution},
}


def upgrade(document: Json) -> Json:
    step = _UPGRADES.get(document["format"])
    return step(document) if step else document


#: The source of the shipped site `local` until its backend became buildkit's own.
_LOCAL_SOURCE = """
source:
  debian: pytorch
  suite: trixie
  fallback: {git: "https://github.com/pytorch/pytorch", ref: v2.6.0}
  files:
    version.txt: f95343f4f615d490da7f6bf19585218fe9df68d4a542592f2ba1a69e10ccdf2c
    torch/csrc/distributed/c10d/ProcessGroupMPI.cpp:
      fc5c57c8d4e5b2d69a077a66a5c35697d87bd5ef0a327b49813bd50982cdc0d7
    torch/csrc/distributed/c10d/ProcessGroupMPI.hpp:
      2bd4911e8e64e76b25d53f1e985df5d88a311b0a9ccec9e2a7aebf0f0b6833d3
"""


def upgrade_manifest(manifest: dict[Any, Any], *, extends_local: bool) -> list[str]:
    """Removes the series `mpi-backend`. Returns YAML with defaults that replace it.

    `manifest` is merged, but not yet validated.
    """
    defaults, entries = [], manifest.get("patches") or []
    entries = entries if isinstance(entries, list) else [entries]
    kept = [entry for entry in entries if str(entry).rstrip("/") != "mpi-backend" or _is_own(entry)]
    if kept != entries:
        manifest["patches"] = kept
        defaults.append("build: {backend: buildkit}")
    build = found if isinstance(found := manifest.get("build"), dict) else {}
    strategy, backend = (str(build.get(key, "auto")).lower() for key in ("strategy", "backend"))
    is_prebuilt = strategy == "backend" and backend in ("auto", "buildkit") and "torch" in build
    if extends_local and ("source" in manifest or kept or not is_prebuilt):
        defaults.append(_LOCAL_SOURCE)
    return defaults


def _is_own(series: Any) -> bool:
    """A folder of patches beside the manifest has always hidden a shipped series of its name."""
    folder = series.origin.folder / series
    return any(folder.glob("*.patch")) or any(folder.glob("*.diff"))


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
