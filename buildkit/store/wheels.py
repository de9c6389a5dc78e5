"""Finished wheels, by compile key."""

from __future__ import annotations

from pathlib import Path

from buildkit.formats import Stored
from buildkit.lock.lockfile import Package
from buildkit.store.outside_files import Digests, OutsideFiles
from buildkit.store.packages import Wheelhouse


class Compiled(Stored):
    FORMAT = "buildkit-compiled"

    wheel: Package
    lacks: list[str]
    #: None if they are not known. Such a wheel cannot be checked, and is not reused.
    outside: OutsideFiles | None

    def outdated_by(self, cache: Path) -> list[str]:
        """The outside files that differ here from those that the compile read."""
        return self.outside.changed(Digests(cache)) if self.outside else ["buildkit's version"]


def _entry(wheelhouse: Wheelhouse, key: str) -> Path:
    return wheelhouse.cache / "compiled" / f"{key}.json"


def find_compiled(wheelhouse: Wheelhouse, key: str) -> Compiled | None:
    compiled = Compiled.load_if_intact(_entry(wheelhouse, key))
    return compiled if compiled and wheelhouse.holds(compiled.wheel) else None


def keep_compiled(
    wheelhouse: Wheelhouse, key: str, wheel: Path, lacks: list[str], outside: OutsideFiles | None
) -> Compiled:
    compiled = Compiled(wheel=wheelhouse.keep(wheel), lacks=lacks, outside=outside)
    compiled.save(_entry(wheelhouse, key))
    return compiled
