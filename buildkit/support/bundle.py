"""Reading a bundle. It comes from someone else, so nothing in it is run or followed."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import decode, list_files, remove
from buildkit.formats import DamagedFileError, StoredT
from buildkit.lock.lockfile import LockFile
from buildkit.payload.build_patterns import CMAKE_CACHE_ENTRY
from buildkit.payload.collector_parts.bundle_format import INDEX
from buildkit.store.builds import Record
from buildkit.store.runs import RunResult, StepResult
from buildkit.support.archive import BadBundleError, is_plain_path, printable, unpack
from buildkit.support.contents import BundleContents, SourceFacts


@dataclass(frozen=True)
class Bundle:
    archive: Path
    #: Where it is unpacked.
    folder: Path

    @cached_property
    def contents(self) -> BundleContents:
        if not (contents := self._stored(BundleContents, INDEX)):
            raise BadBundleError(self.archive, f"it has no {INDEX}")
        return contents

    @cached_property
    def record(self) -> Record | None:
        """The build's record, if buildkit completed the build."""
        return self._stored(Record, "record.json")

    @cached_property
    def lock(self) -> LockFile | None:
        """The lock file, if buildkit got past `fetch`."""
        return self.record.lock if self.record else self._stored(LockFile, "lock.json")

    @cached_property
    def last_good(self) -> Record | None:
        """The record of the site's `current` build, if that is not the bundle's build."""
        return self._stored(Record, "last-good.json")

    @cached_property
    def run(self) -> RunResult | None:
        """The attempt's last run, with its steps and any proof."""
        return self._stored(RunResult, "result.json")

    @property
    def failed_step(self) -> StepResult | None:
        steps = self.run.steps if self.run else []
        return next((step for step in steps if step.status == "failed"), None)

    @cached_property
    def cmake_cache(self) -> dict[str, str]:
        """The settings that the build really got. Empty if the build folder was not found."""
        return dict(CMAKE_CACHE_ENTRY.findall(self.text("CMakeCache.txt") or ""))

    def text(self, name: str) -> str | None:
        path = self.folder / name
        return decode(path.read_bytes()) if is_plain_path(name) and path.is_file() else None

    def files(self, kind: str) -> list[Path]:
        """The files in a folder such as `logs` or `scripts`, in the order of the index."""
        names = (entry.name for entry in self.contents.files if entry.name.startswith(f"{kind}/"))
        return [self.folder / name for name in names]

    def apply_source(self, tree: Path) -> None:
        """Applies the user's edits to `tree`, which holds their base commit or is empty."""
        source = self.contents.source or SourceFacts(path="")
        files = self.folder / "source/files"
        for name in source.deleted:
            remove(self._place_in(tree, name))
        for name in [*list_files(files), *source.links]:
            place = self._place_in(tree, name)
            for parent in Path(name).parents:  # The user may have turned a file into a folder.
                if (tree / parent).is_file():
                    (tree / parent).unlink()
            remove(place)
            place.parent.mkdir(parents=True, exist_ok=True)
            if name in source.links:
                if not source.links[name] or "\0" in source.links[name]:
                    raise BadBundleError(self.archive, f"the link {name[:200]} has no target")
                place.symlink_to(source.links[name])
            else:
                shutil.copy(files / name, place)

    def _place_in(self, tree: Path, name: str) -> Path:
        # A bundle must not write to .git, because git runs the programs that are named there.
        if not is_plain_path(name) or ".git" in name.lower().split("/"):
            raise BadBundleError(self.archive, f"{name[:200]} is not a source file's path")
        if any((tree / parent).is_symlink() for parent in Path(name).parents[:-1]):
            raise BadBundleError(self.archive, f"{name[:200]} is below a symbolic link")
        return tree / name

    def _stored(self, kind: type[StoredT], name: str) -> StoredT | None:
        if not (self.folder / name).is_file():
            return None
        try:
            return kind.load(self.folder / name)
        except (DamagedFileError, RecursionError) as error:
            raise BadBundleError(self.archive, f"its {name} is damaged") from error
        except InputError as error:
            message = error.message.replace(f"{self.folder}/", f"{self.archive}: ")
            raise InputError(printable(message), fix=error.fix) from error

    def _check(self) -> None:
        """Parses every stored file, so that damage shows now and not halfway through a task."""
        for entry in self.contents.files:
            if not is_plain_path(entry.name) or not (self.folder / entry.name).exists():
                raise BadBundleError(self.archive, f"it lacks {entry.name[:200]}")
        for lock in (self.lock, self.last_good.lock if self.last_good else None):
            try:
                _ = self.run, lock and lock.site
            except ValueError as error:
                raise BadBundleError(
                    self.archive, "its lock file's manifest is not valid"
                ) from error


@contextlib.contextmanager
def open_bundle(archive: Path) -> Iterator[Bundle]:
    """Unpacks it into a private folder, which lasts as long as the context."""
    with tempfile.TemporaryDirectory(prefix="buildkit-bundle-") as folder:
        unpack(archive, Path(folder))
        bundle = Bundle(archive, Path(folder))
        bundle._check()
        yield bundle
