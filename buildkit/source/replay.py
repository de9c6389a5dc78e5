"""Fetches the same source and Python packages that an earlier build used."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.errors import CommandError, InputError, SourceError
from buildkit.files import file_digest, scratch_beside
from buildkit.lock.lockfile import ExtraPin, LockFile, Package, PackageSet, SourcePin
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.kinds import pin_source
from buildkit.source.mirror import MissingCommitError, is_refusal
from buildkit.source.snapshots import Snapshots
from buildkit.store.packages import Wheelhouse


class LostSourceError(SourceError):
    """The source of an earlier build cannot be found anywhere."""


def repeat_source(
    earlier: SourcePin, source: Source, access: Access, only: Sequence[str] = ()
) -> SourcePin:
    """`source` gives the address, which may have changed, and holds any credentials."""
    earlier = earlier.model_copy(update={"clones": [], "downloads": []})
    check_lock_value(r"[0-9a-f]{64}|", earlier.snapshot or "")
    check_lock_value(r"[0-9a-f]{40}|", earlier.commit or "")
    snapshots = Snapshots(access.cache)
    if earlier.snapshot and snapshots.borrow(earlier.snapshot, access.fallback_caches):
        return earlier
    if source.fallback and earlier.kind != "debian":
        source = source.fallback
    if source.debian and earlier.ref:
        # A package's file name, from which the version was read, drops only the epoch.
        exact = source.debian if "=" in source.debian else f"{source.debian}={earlier.ref}"
        source = source if source.files else source.model_copy(update={"debian": exact})
    if not source.git and (not source.path or os.access(source.path, os.R_OK)):
        now = pin_source(source, access, only=only)
        if now.snapshot == earlier.snapshot:
            return now
    if earlier.commit and not earlier.dirty and (url := source.git or source.path):
        return _pin_commit(
            earlier, source.model_copy(update={"git": url, "path": None}), access, only
        )
    raise LostSourceError(
        f"The source of that build is lost: {earlier.location} no longer holds the same files, "
        "and no available workspace has a copy.",
        fix="Ask for a bundle, which holds uncommitted edits, or give a workspace that has the "
        "copy with --borrow.",
    )


def _pin_commit(
    earlier: SourcePin, source: Source, access: Access, only: Sequence[str]
) -> SourcePin:
    fix = (
        "If a clone still has it, add --set source.git=CLONE. If another workspace does, add "
        "--borrow WORKSPACE."
    )
    try:
        pin = pin_source(source.model_copy(update={"ref": earlier.commit}), access, only=only)
    except MissingCommitError as error:
        raise LostSourceError(
            f"Commit {error.commit} is lost: it is in neither the mirror nor {error.repository}.",
            fix=fix,
        ) from error
    except CommandError as error:
        if not is_refusal(error):
            raise
        raise LostSourceError(
            f"Commit {earlier.commit} is lost: the mirror lacks it, or one of its submodules. "
            f"{error.message}",
            fix=fix,
        ) from error
    return pin.model_copy(update={"ref": earlier.ref})


def check_lock_value(pattern: str, text: str) -> None:
    """The lock file may be someone else's, and its values become paths and arguments."""
    if not re.fullmatch(pattern, text):
        raise InputError(
            f"The lock file is damaged at {text[:80]!r}.", fix="Ask the user to send it again."
        )


def package_sets(lock: LockFile) -> list[PackageSet]:
    """The package sets of PyTorch and of each extra."""
    parts: list[LockFile | ExtraPin] = [lock, *lock.extras]
    return [pins for part in parts for pins in (part.build_packages, part.run_packages)]


@dataclass(frozen=True)
class RepeatingWheelhouse(Wheelhouse):
    """Answers each request that the earlier build made with the versions that it got."""

    earlier: LockFile
    access: Access
    _asked: dict[str, tuple[Sequence[str], Sequence[str]]] = field(default_factory=dict)

    def request(self, requirements: Sequence[str], options: Sequence[str] = ()) -> str:
        request = super().request(requirements, options)
        self._asked[request] = (requirements, options)
        return request

    def pinned(self, request: str) -> PackageSet | None:
        requirements, options = self._asked[request]
        python = self.earlier.toolchain.python
        then = Wheelhouse(self.cache, python, self.runner).request(requirements, options)
        sets = package_sets(self.earlier)
        if not (pins := next((pins for pins in sets if pins.request == then), None)):
            return super().pinned(request)
        versions = [_exact_requirement(package) for package in pins.packages]
        if python.abi != self.python.abi and self.access.offline:
            raise SourceError(
                f"The packages were fetched for {python.abi}, and this host's Python is "
                f"{self.python.abi}.",
                fix="Fetch and compile with one Python on one kind of CPU, or use `fetch --to` "
                "with --arch and --python, and then `build --from`.",
            )
        if python.abi != self.python.abi or not all(map(self._find_or_copy, pins.packages)):
            pins = Wheelhouse(self.cache, self.python, self.runner).resolve(
                [*requirements, *versions], options=options, offline=self.access.offline
            )
        return pins.model_copy(update={"request": request})

    def may_be_replaced(self, request: str) -> bool:
        return False  # The earlier build's own wheels are wanted, whatever the index has now.

    def _find_or_copy(self, package: Package) -> bool:
        check_lock_value(r"[0-9a-f]{64}", package.sha256)
        check_lock_value(r"\w[\w.+!-]*\.whl", package.file)
        if self.holds(package):
            return True
        place = self.path(package).relative_to(self.cache)
        for copy in (Path(cache, place) for cache in self.access.fallback_caches):
            if os.access(copy, os.R_OK) and file_digest(copy) == package.sha256:
                with scratch_beside(self.cache / "packages" / "lent") as scratch:
                    self.keep(shutil.copyfile(copy, scratch / package.file))
                return True
        return False


def _exact_requirement(package: Package) -> str:
    check_lock_value(r"\w[\w.-]*==\d[\w.+!]*", pin := f"{package.name}=={package.version}")
    return pin
