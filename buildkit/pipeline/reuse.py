"""Finding a finished wheel in the workspace or the group's folder, and saying why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from buildkit.compile.context import BuildContext
from buildkit.lock.changes import changed_inputs
from buildkit.lock.lockfile import LockFile
from buildkit.pipeline.events import Reporter
from buildkit.source.addresses import without_credentials
from buildkit.store.builds import Builds
from buildkit.store.shared_wheels import (
    DamagedEntryError,
    SharedWheels,
    is_for_this_cpu,
    is_open_to_all,
)
from buildkit.store.wheels import Compiled, find_compiled

_CANDIDATES = 20
_CHANGES_SHOWN = 5


def _why_not_shared(folder: str, lock: LockFile) -> str | None:
    if is_open_to_all(folder):
        return f"every user can write to {folder}; run `chmod o-w` on it"
    if lock.secrets:
        return "a build variable holds a secret, which the wheel may contain"
    return "this wheel is compiled for this very CPU" if is_for_this_cpu(lock) else None


class Reuse:
    """Trouble with the shared folder is worth a note, and never fails a build."""

    def __init__(self, ctx: BuildContext, reporter: Reporter, log: Path) -> None:
        self._ctx, self._lock, self._reporter = ctx, ctx.lock, reporter
        self._wheelhouse = ctx.wheelhouse(log)
        folder = self._lock.site.cache.wheels
        self._refusal = _why_not_shared(folder, self._lock) if folder else None
        can_share = not self._lock.is_mutable and not self._refusal
        self._shared = SharedWheels(Path(folder)) if folder and can_share else None
        self._shared_is_unusable = False
        #: The outside files because of which a wheel with the right key could not be used.
        self._outdated_by: list[str] = []
        #: Where `find` found the wheel, if not in the workspace.
        self.origin: Path | None = None

    def find(self) -> Compiled | None:
        key = self._lock.compile_key
        if (found := find_compiled(self._wheelhouse, key)) and not self._is_outdated(found):
            return found
        if not self._shared:
            return None
        found = None
        try:
            if (offered := self._shared.described(key)) and self._is_outdated(offered):
                self._shared_is_unusable = True
                return None
            found = self._shared.take(key, self._wheelhouse)
        except DamagedEntryError as error:
            self._shared_is_unusable = True
            self._reporter.note(f"The shared wheel in {error} is damaged, and will be made again.")
        except OSError as error:
            self._reporter.note(f"The shared wheel could not be copied: {error}.")
        self.origin = self._shared.folder if found else None
        return found

    def _is_outdated(self, compiled: Compiled) -> bool:
        self._outdated_by = compiled.outdated_by(self._wheelhouse.cache)
        return bool(self._outdated_by)

    def share(self, *, replace: bool, trial: bool) -> None:
        """Gives the workspace's wheel to the group, unless it has one."""
        key, replace = self._lock.compile_key, replace or self._shared_is_unusable
        if not self._shared:
            if self._refusal:
                self._reporter.note(f"cache.wheels is not used: {self._refusal}.")
            return
        try:
            is_wanted = replace or not self._shared.has(key)
            if is_wanted and (compiled := find_compiled(self._wheelhouse, key)):
                wheel = self._wheelhouse.path(compiled.wheel)
                self._shared.give(self._lock, compiled, wheel, replace=replace, trial=trial)
        except OSError as error:
            self._reporter.note(
                f"The wheel could not be shared in {self._shared.folder}: {error.strerror}."
            )

    def why_not_found(self) -> str | None:
        """What differs from the most similar earlier compile. None for the first."""
        if self._outdated_by:
            return _listed("Changed since the wheel was compiled:", self._outdated_by)
        recorded = Builds(self._ctx.layout).recorded()[:_CANDIDATES]
        earlier: dict[str, LockFile] = {f"build {b.id}": b.record.lock for b in recorded}
        for lock in self._shared.recent_locks(_CANDIDATES) if self._shared else ():
            earlier[f"the shared wheel {lock.compile_key[:8]}"] = lock
        if not earlier:
            return None
        key = self._lock.compile_key
        if same := next((name for name, lock in earlier.items() if lock.compile_key == key), None):
            return f"The inputs are those of {same}, whose wheel is gone or damaged."
        differences = {name: changed_inputs(lock, self._lock) for name, lock in earlier.items()}
        name, changes = min(differences.items(), key=lambda item: len(item[1]))
        return _listed(f"Changed since {name}:", changes)


def _listed(title: str, changes: Sequence[object]) -> str:
    lines = [f"  {change}" for change in changes[:_CHANGES_SHOWN]]
    more = len(changes) - len(lines)
    lines += [f"  and {more} more"] if more else []
    return without_credentials("\n".join([title, *lines]))
