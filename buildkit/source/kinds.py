"""Pinning any kind of source, reading its files, and writing it out as a tree."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from buildkit.errors import SourceError
from buildkit.lock.lockfile import PREBUILT, SourcePin
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.additions import export_additions
from buildkit.source.addresses import without_credentials
from buildkit.source.archive import fetch_archive
from buildkit.source.debian import debian_mirrors, fetch_debian
from buildkit.source.git import export_git, fetch_files, pin_git, resolve_ref
from buildkit.source.local import pin_local
from buildkit.source.mirror import Mirror
from buildkit.source.snapshots import Snapshots


def pin_source(
    source: Source, access: Access, *, only: Sequence[str] = (), last_good: str | None = None
) -> SourcePin:
    """Fetches the source into the workspace. `only` limits it to those files."""
    place = source.fallback if source.fallback and not debian_mirrors(access) else source
    if place.path:
        pin = pin_local(Path(place.path), only, access)
    elif place.git and not only:
        pin = pin_git(place, access, last_good)
    else:
        pin = _pin_download(place, only, source.files, access)
    for path in only:
        if read_source_file(pin, access, path) is None:
            raise SourceError(
                f"The source has no {path}.", fix="Check that `source` points to a PyTorch tree."
            )
    for path, expected in source.files.items():
        text = read_source_file(pin, access, path)
        if text is None and only and path not in only:
            continue
        if (found := hashlib.sha256(os.fsencode(text or "")).hexdigest()) != expected:
            raise SourceError(
                f"{path} in {pin.location} has checksum {found}, and the manifest says {expected}.",
                fix="Use the source that the manifest was written for, or update source.files.",
            )
    return pin


def _pin_download(
    source: Source, only: Sequence[str], checksums: dict[str, str], access: Access
) -> SourcePin:
    snapshots = Snapshots(access.cache)
    location = without_credentials(source.location)
    request = [source.kind, location, source.ref, source.sha256, source.suite, only, checksums]
    request += source.ref_fallbacks
    earlier = snapshots.recall(request)
    is_pinned_by_files = bool(only) and set(only) <= set(checksums)
    cannot_change = source.archive or "=" in (source.debian or "") or is_pinned_by_files
    if earlier and (cannot_change or access.offline):
        return earlier
    ref, commit = resolve_ref(source, access) if source.git else (None, None)
    if earlier and commit and (earlier.ref, earlier.commit) == (ref, commit):
        return earlier

    def fill(folder: Path) -> None:
        nonlocal ref
        if source.git and commit:
            fetch_files(source.git, commit, only, access, folder)
        elif source.archive and source.sha256:
            fetch_archive(source.archive, source.sha256, only, access, folder)
        else:
            ref = fetch_debian(source.location, source.suite, only, access, folder)

    digest = snapshots.add(fill)
    pin = SourcePin(kind=source.kind, location=location, ref=ref, commit=commit, snapshot=digest)
    return snapshots.remember(request, pin)


def read_source_file(pin: SourcePin, access: Access, path: str) -> str | None:
    if pin == PREBUILT:
        return None
    if pin.snapshot:
        file = Snapshots(access.cache).folder(pin.snapshot) / path
        return os.fsdecode(file.read_bytes()) if file.is_file() else None
    assert pin.commit
    return Mirror(pin.location, access).read(pin.commit, path)


def export_source(pin: SourcePin, access: Access, folder: Path) -> None:
    """Writes the unpatched source into a new folder."""
    snapshots = Snapshots(access.cache)
    if not pin.snapshot:
        export_git(pin, access, folder)
    elif snapshots.holds(pin.snapshot):
        shutil.copytree(snapshots.folder(pin.snapshot), folder, symlinks=True)
    else:
        raise SourceError(
            f"Files are missing from the workspace's copy of {pin.location}, perhaps after a "
            "purge.",
            fix="Run the command again on a host that can reach the source, to fetch them again.",
        )
    export_additions(pin, access, folder)
