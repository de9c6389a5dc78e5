"""Finding a finished wheel in the workspace or the group's folder, and saying why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.lock.changes import changed_inputs
from buildkit.lock.lockfile import LockFile
from buildkit.pipeline.contexts import CompileContext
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


@dataclass(frozen=True)
class FoundWheel:
    compiled: Compiled | None = None
    #: The group's folder, if the wheel was found there.
    origin: Path | None = None
    #: The group's wheel for this key is damaged or out of date.
    replaces_shared: bool = False
    #: A wheel with this key was passed over, and the user was told why.
    is_outdated: bool = False


def with_finished_wheel(ctx: CompileContext) -> CompileContext:
    """Adds the wheel that has these inputs or, if there is none, tells the user why."""
    if ctx.force or ctx.lock.is_mutable or ctx.build.is_recorded:
        return ctx
    found = find_wheel(ctx, ctx.lock.compile_key)
    if not (found.compiled or found.is_outdated) and (why := _changed_since_earlier_compile(ctx)):
        ctx.reporter.note(why)
    return replace(
        ctx,
        compiled=found.compiled,
        wheel_origin=found.origin,
        replaces_shared_wheel=found.replaces_shared,
    )


def find_wheel(ctx: CompileContext, key: str) -> FoundWheel:
    """Looks in the workspace, and then in the group's folder."""
    if ctx.force or ctx.lock.is_mutable:
        return FoundWheel()
    wheelhouse = ctx.wheelhouse(ctx.run.logs / "fetch.log")
    own = find_compiled(wheelhouse, key)
    outdated_by = own.outdated_by(wheelhouse.cache) if own else []
    if own and not outdated_by:
        return FoundWheel(own)
    shared, replaces = _shared_wheels(ctx.lock), False
    try:
        if shared and (offered := shared.read_entry(key)):
            outdated_by = offered.outdated_by(wheelhouse.cache)
            replaces = bool(outdated_by)
        if shared and not replaces and (taken := shared.copy_to_workspace(key, wheelhouse)):
            return FoundWheel(taken, shared.folder)
    except DamagedEntryError as error:
        replaces = True
        ctx.reporter.note(f"The shared wheel in {error} is damaged, and will be made again.")
    except OSError as error:  # Trouble with the shared folder never fails a build.
        ctx.reporter.note(f"The shared wheel could not be copied: {error}.")
    if outdated_by:
        ctx.reporter.note(_listed("Changed since the wheel was compiled:", outdated_by))
    return FoundWheel(replaces_shared=replaces, is_outdated=bool(outdated_by))


def share_wheel(ctx: CompileContext, key: str, *, replaces: bool) -> None:
    """Gives the workspace's wheel to the group, unless the group has a good one."""
    if not (shared := _shared_wheels(ctx.lock)):
        return
    wheelhouse, replaces = ctx.wheelhouse(ctx.run.logs / "fetch.log"), replaces or ctx.force
    try:
        if (replaces or not shared.has(key)) and (compiled := find_compiled(wheelhouse, key)):
            wheel = wheelhouse.path(compiled.wheel)
            shared.publish(ctx.lock, compiled, wheel, replace=replaces, trial=ctx.trial, key=key)
    except OSError as error:
        ctx.reporter.note(f"The wheel could not be shared in {shared.folder}: {error.strerror}.")


def _shared_wheels(lock: LockFile) -> SharedWheels | None:
    folder = lock.site.cache.wheels
    is_shared = not lock.is_mutable and not why_not_shared(lock)
    return SharedWheels(Path(folder)) if folder and is_shared else None


def why_not_shared(lock: LockFile) -> str | None:
    if not (folder := lock.site.cache.wheels):
        return None
    if is_open_to_all(folder):
        return f"every user can write to {folder}; run `chmod o-w` on it"
    if lock.secrets:
        return "a build variable holds a secret, which the wheel may contain"
    return "this wheel is compiled for this very CPU" if is_for_this_cpu(lock) else None


def _changed_since_earlier_compile(ctx: CompileContext) -> str | None:
    """What differs from the most similar earlier compile. None for the first."""
    recorded, shared = Builds(ctx.layout).recorded()[:_CANDIDATES], _shared_wheels(ctx.lock)
    earlier: dict[str, LockFile] = {f"build {b.id}": b.record.lock for b in recorded}
    for lock in shared.recent_locks(_CANDIDATES) if shared else ():
        earlier[f"the shared wheel {lock.compile_key[:8]}"] = lock
    if not earlier:
        return None
    key = ctx.lock.compile_key
    if same := next((name for name, lock in earlier.items() if lock.compile_key == key), None):
        return f"The inputs are those of {same}, whose wheel is gone or damaged."
    differences = {name: changed_inputs(lock, ctx.lock) for name, lock in earlier.items()}
    name, changes = min(differences.items(), key=lambda item: len(item[1]))
    return _listed(f"Changed since {name}:", changes)


def _listed(title: str, changes: Sequence[object]) -> str:
    lines = [f"  {change}" for change in changes[:_CHANGES_SHOWN]]
    more = len(changes) - len(lines)
    lines += [f"  and {more} more"] if more else []
    return without_credentials("\n".join([title, *lines]))
