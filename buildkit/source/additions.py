"""Fetches what PyTorch's build would download, and puts it into the source tree."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from buildkit.errors import SourceError
from buildkit.files import file_digest, replacing
from buildkit.lock.lockfile import Clone, Download, SourcePin
from buildkit.source.access import Access
from buildkit.source.addresses import without_credentials
from buildkit.source.build_downloads import BuildDownloads, WantedClone
from buildkit.source.download import download
from buildkit.source.mirror import Mirror


def pin_additions(
    pin: SourcePin, wanted: BuildDownloads, access: Access, earlier: Sequence[Clone] = ()
) -> SourcePin:
    """`earlier` says which commits the tags stood for in a build that is being repeated."""
    own = {submodule.path for submodule in pin.submodules}
    clones = [_clone(one, access, earlier) for one in wanted.clones if one.path not in own]
    for file in wanted.downloads:
        _fetch_download(file, access)
    shown = [d.model_copy(update={"url": without_credentials(d.url)}) for d in wanted.downloads]
    return pin.model_copy(update={"clones": clones, "downloads": shown})


def _clone(wanted: WantedClone, access: Access, earlier: Sequence[Clone]) -> Clone:
    mirror = Mirror(wanted.url, access)
    recorded = (c.commit for c in earlier if (c.path, c.ref) == (wanted.path, wanted.ref))
    # These are release tags, so the remote is asked only once.
    commit = next(recorded, None) or mirror.recall(wanted.ref) or mirror.resolve(wanted.ref)
    mirror.fetch(commit)
    url = without_credentials(wanted.url)
    return Clone(path=wanted.path, url=url, ref=wanted.ref, commit=commit)


def kept_download(file: Download, cache: Path) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", file.sha256) or ".." in PurePosixPath(file.path).parts:
        raise SourceError(
            f"The source gives an invalid path or no SHA-256 for the download {file.path}.",
            fix="Correct the source, or set AOTRITON_INSTALLED_PREFIX in build.env.",
        )
    return cache / "downloads" / file.sha256


def keep_download(file: Download, copy: Path, cache: Path) -> bool:
    """Copies the file into the workspace. Returns False if `copy` is missing or differs."""
    if not os.access(copy, os.R_OK) or file_digest(copy) != file.sha256:
        return False
    with replacing(kept_download(file, cache)) as part:
        shutil.copyfile(copy, part)
    return True


def _fetch_download(file: Download, access: Access) -> None:
    kept = kept_download(file, access.cache)
    copies = (kept_download(file, cache) for cache in access.fallback_caches)
    if kept.is_file() or any(keep_download(file, copy, access.cache) for copy in copies):
        return
    with replacing(kept) as part:
        download(file.url, part, access)
        if (found := file_digest(part)) != file.sha256:
            raise SourceError(
                f"{without_credentials(file.url)} has checksum {found}, and the source says "
                f"{file.sha256}.",
                fix="Check whether a proxy returned a page of its own instead of the file.",
            )


def export_additions(pin: SourcePin, access: Access, folder: Path) -> None:
    for clone in pin.clones:
        Mirror(clone.url, access).export(clone.commit, folder / clone.path)
    for file in pin.downloads:
        kept = kept_download(file, access.cache)
        if not kept.is_file() or file_digest(kept) != file.sha256:
            kept.unlink(missing_ok=True)
            raise SourceError(
                f"The workspace's copy of {file.url} is gone or damaged.",
                fix="Run the command again on a host with network access.",
            )
        (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(kept, folder / file.path)
