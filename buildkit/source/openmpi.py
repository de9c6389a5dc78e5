"""Brings the archive that `mpi.build` compiles into the workspace."""

from collections.abc import Iterator
from pathlib import Path

from buildkit.errors import SourceError
from buildkit.files import file_digest, scratch_beside
from buildkit.lock.lockfile import Download
from buildkit.mpi.recipe import DEBIAN_PATH, DEBIAN_SHA256, UPSTREAM_SHA256, UPSTREAM_URL
from buildkit.site.model import Mpi
from buildkit.source.access import Access
from buildkit.source.additions import keep_download, kept_download
from buildkit.source.addresses import without_credentials
from buildkit.source.debian import debian_mirrors
from buildkit.source.download import download

#: Its path in a folder that `fetch --to` writes.
OFFLINE_PATH = "downloads/openmpi-archive"


def fetch_openmpi(wanted: Mpi, access: Access, offline_folder: Path | None = None) -> Download:
    """Returns a file that `kept_download` finds, and whose checksum was just checked."""
    checksums = [wanted.sha256] if wanted.sha256 else [UPSTREAM_SHA256, DEBIAN_SHA256]
    for file in map(_archive, checksums):
        kept = kept_download(file, access.cache)
        copies = [kept_download(file, cache) for cache in access.fallback_caches]
        copies += [offline_folder / OFFLINE_PATH] if offline_folder else []
        is_intact = kept.is_file() and file_digest(kept) == file.sha256
        if is_intact or any(keep_download(file, copy, access.cache) for copy in copies):
            return file
    if offline_folder:
        raise SourceError(
            f"{offline_folder} lacks the Open MPI archive that this build needs, or it is damaged.",
            fix="Run `fetch --to` again with --set mpi.build=openmpi, and with gpu.vendor and "
            "gpu.archs set. To build for the CPU instead, add --set gpu.vendor=none.",
        )
    failures = []
    for location, sha256 in _locations(wanted, access):
        try:
            return _fetch(location, _archive(sha256), access)
        except SourceError as error:
            failures.append(error.message)
    raise SourceError(
        " ".join(failures),
        fix="Check the network and any proxy, or set mpi.archive and mpi.sha256 to a copy of Open "
        "MPI 5 that you trust.",
    )


def _archive(sha256: str) -> Download:
    return Download(path=OFFLINE_PATH, url="", sha256=sha256)


def _locations(wanted: Mpi, access: Access) -> Iterator[tuple[str, str]]:
    if not (wanted.archive or "").startswith("/"):
        access.require_network("Open MPI's source")
    if wanted.archive and wanted.sha256:
        yield wanted.archive, wanted.sha256
        return
    for mirror in debian_mirrors(access)[:1]:
        yield f"{mirror}/{DEBIAN_PATH}", DEBIAN_SHA256
    yield UPSTREAM_URL, UPSTREAM_SHA256


def _fetch(location: str, file: Download, access: Access) -> Download:
    with scratch_beside(kept_download(file, access.cache)) as scratch:
        copy = Path(location)
        if not location.startswith("/"):
            download(location, copy := scratch / "archive", access)
        if not copy.is_file():
            raise SourceError(f"There is no archive at {location}.")
        if not keep_download(file, copy, access.cache):
            shown = without_credentials(location)
            raise SourceError(f"{shown} has checksum {file_digest(copy)}, not {file.sha256}.")
    return file
