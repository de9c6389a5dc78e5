"""Finding a finished wheel in the workspace or the group's folder, and saying why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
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
from buildkit.store.wheels import find_compiled

_CANDIDATES = 20
_CHANGES_SHOWN = 5


def with_finished_wheel(ctx: CompileContext) -> CompileContext:
    """Adds the wheel that has these inputs or, if there is none, tells the user why."""
    if ctx.force or ctx.lock.is_mutable or ctx.build.is_recorded:
        return ctx
    wheelhouse, key = ctx.wheelhouse(ctx.run.logs / "fetch.log"), ctx.lock.compile_key
    own = find_compiled(wheelhouse, key)
    outdated_by = own.outdated_by(wheelhouse.cache) if own else []
    if own and not outdated_by:
        return replace(ctx, compiled=own)
    shared = _shared_wheels(ctx.lock)
    try:
        if shared and (offered := shared.read_entry(key)):
            outdated_by = offered.outdated_by(wheelhouse.cache)
        else:
            offered = None
        if offered and outdated_by:
            ctx = replace(ctx, replaces_shared_wheel=True)
        elif shared and (taken := shared.copy_to_workspace(key, wheelhouse)):
            return replace(ctx, compiled=taken, wheel_origin=shared.folder)
    except DamagedEntryError as error:
        ctx = replace(ctx, replaces_shared_wheel=True)
        ctx.reporter.note(f"The shared wheel in {error} is damaged, and will be made again.")
    except OSError as error:  # Trouble with the shared folder never fails a build.
        ctx.reporter.note(f"The shared wheel could not be copied: {error}.")
    if outdated_by:
        ctx.reporter.note(_listed("Changed since the wheel was compiled:", outdated_by))
    elif reason := _changed_since_earlier_compile(ctx, shared):
        ctx.reporter.note(reason)
    return ctx


def share_wheel(ctx: CompileContext) -> None:
    """Gives the workspace's wheel to the group, unless the group has a good one."""
    lock, replaces = ctx.lock, ctx.force or ctx.replaces_shared_wheel
    if refusal := _why_not_shared(lock):
        ctx.reporter.note(f"cache.wheels is not used: {refusal}.")
    if not (shared := _shared_wheels(lock)):
        return
    wheelhouse = ctx.wheelhouse(ctx.run.logs / "fetch.log")
    try:
        is_wanted = replaces or not shared.has(lock.compile_key)
        if is_wanted and (compiled := find_compiled(wheelhouse, lock.compile_key)):
            shared.publish(
                lock, compiled, wheelhouse.path(compiled.wheel), replace=replaces, trial=ctx.trial
            )
    except OSError as error:
        ctx.reporter.note(f"The wheel could not be shared in {shared.folder}: {error.strerror}.")


def _shared_wheels(lock: LockFile) -> SharedWheels | None:
    folder = lock.site.cache.wheels
    is_shared = not lock.is_mutable and not _why_not_shared(lock)
    return SharedWheels(Path(folder)) if folder and is_shared else None


def _why_not_shared(lock: LockFile) -> str | None:
    if not (folder := lock.site.cache.wheels):
        return None
    if is_open_to_all(folder):
        return f"every user can write to {folder}; run `chmod o-w` on it"
    if lock.secrets:
        return "a build variable holds a secret, which the wheel may contain"
    return "this wheel is compiled for this very CPU" if is_for_this_cpu(lock) else None


def _changed_since_earlier_compile(ctx: CompileContext, shared: SharedWheels | None) -> str | None:
    """What differs from the most similar earlier compile. None for the first."""
    recorded = Builds(ctx.layout).recorded()[:_CANDIDATES]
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
