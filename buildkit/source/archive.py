"""An archive with its checksum."""

import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from buildkit.errors import SourceError
from buildkit.files import file_digest, scratch_beside
from buildkit.source.access import Access
from buildkit.source.addresses import without_credentials
from buildkit.source.download import download


def fetch_archive(
    location: str, sha256: str, only: Sequence[str], access: Access, folder: Path
) -> None:
    shown = without_credentials(location)
    with scratch_beside(folder) as scratch:
        archive = Path(location)
        if not location.startswith("/"):
            archive = scratch / "archive"
            download(location, archive, access)
        if not archive.is_file():
            raise SourceError(f"There is no archive at {shown}.", fix="Correct source.archive.")
        if (found := file_digest(archive)) != sha256:
            raise SourceError(
                f"{shown} has checksum {found}, and the manifest says {sha256}.",
                fix="Get the archive again. Change source.sha256 only if you trust this one.",
            )
        unpack(archive, only, access, folder)


def unpack(archive: Path, only: Sequence[str], access: Access, folder: Path) -> None:
    """Unpacks into `folder`, without the one top folder that most archives have."""
    is_zip = zipfile.is_zipfile(archive)
    if not is_zip and not tarfile.is_tarfile(archive):
        raise SourceError(
            "The archive is neither a tar nor a zip file.", fix="Correct source.archive."
        )
    if only and not is_zip:
        _pick_from_tar(archive, only, folder)
        return
    with scratch_beside(folder) as scratch:
        # These keep modes and links, and members inside the folder. Python's modules do not.
        tar = ["tar", "--no-same-owner", "--no-same-permissions", "-xf", str(archive)]
        access.runner.with_cwd(scratch).run(["unzip", "-q", str(archive)] if is_zip else tar)
        entries = list(scratch.iterdir())
        root = entries[0] if len(entries) == 1 and entries[0].is_dir() else scratch
        for entry in [root / name for name in only] or list(root.iterdir()):
            if entry.is_symlink() or entry.exists():
                target = folder / entry.relative_to(root)
                target.parent.mkdir(parents=True, exist_ok=True)
                entry.rename(target)


def _pick_from_tar(archive: Path, only: Sequence[str], folder: Path) -> None:
    with tarfile.open(archive, "r:*") as tar:
        for member in tar:
            whole = member.name.removeprefix("./")
            name = whole if whole in only else whole.partition("/")[2]
            if name in only and member.isfile() and (content := tar.extractfile(member)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())
