"""Finding the ticket's build on this machine, so that it need not be compiled again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from buildkit.errors import BuildkitError
from buildkit.site.layout import layout_of
from buildkit.site.manifest import load_manifest
from buildkit.store.builds import Build, Record, first_build_id
from buildkit.support.archive import is_plain_path
from buildkit.support.reproduce.ticket import Ticket


def find_build(ticket: Ticket, ours: Sequence[Path], environ: Mapping[str, str]) -> Build | None:
    """An undamaged build of the ticket's inputs. `ours` are workspaces that staff trust."""
    lock = ticket.lock
    if not lock or lock.is_mutable or (ticket.bundle and not ticket.bundle.record):
        return None
    record = ticket.bundle.record if ticket.bundle else Record.load_if_intact(ticket.file)
    place = f"{lock.site_name}/builds/{record.id if record else first_build_id(lock)}"
    for prefix in _candidates(ticket, place, ours, environ) if is_plain_path(place) else ():
        with contextlib.suppress(BuildkitError, OSError, ValueError):
            build = Build(prefix)
            if build.record_path.samefile(ticket.file):
                return None  # Staff who name the build's own folder want it compiled again.
            if build.record.build_key == lock.build_key and not build.damage():
                return build
    return None


def _candidates(
    ticket: Ticket, place: str, ours: Sequence[Path], environ: Mapping[str, str]
) -> Iterator[Path]:
    yield from (folder / place for folder in ours)
    with contextlib.suppress(BuildkitError):
        manifest = load_manifest(ticket.name, environ)
        yield layout_of(manifest.name, manifest.resolve(environ)[0], environ).releases / place
    named = [ticket.bundle.contents.paths.get("releases")] if ticket.bundle else []
    for folder in filter(None, [*named, ticket.manifest.get("releases")]):
        # Another user's files need not be what their record says, and the preview shows the record.
        with contextlib.suppress(OSError, ValueError):
            prefix = Path(str(folder), place)
            if prefix.is_absolute() and prefix.stat().st_uid in (0, os.geteuid()):
                yield prefix
