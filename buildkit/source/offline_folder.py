"""The folder that `fetch --to` writes and `build --from` reads, for a site without a network.

It holds only plain files, so that it survives any way of copying.
"""

from __future__ import annotations

import html
import operator
import os
import shutil
import tarfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial, reduce
from pathlib import Path
from typing import Any

from buildkit import __version__
from buildkit.errors import CommandError, InputError, SourceError
from buildkit.files import digest_of, file_digest, list_files, write_atomically
from buildkit.formats import DamagedFileError, Frozen, Stored
from buildkit.lock.lockfile import PREBUILT, Download, PackageSet, SourcePin, Submodule
from buildkit.site.extras import Extra
from buildkit.site.layout import Layout
from buildkit.site.model import Site
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.additions import keep_download, kept_download
from buildkit.source.addresses import without_credentials
from buildkit.source.archive import unpack
from buildkit.source.mirror import Mirror
from buildkit.source.snapshots import Snapshots
from buildkit.store.packages import Wheelhouse, without_pip_settings
from buildkit.store.runs import now
from buildkit.toolchain.host_probe import Toolchain

INDEX = "fetched.json"
_COPY_AGAIN = "Copy the folder again, or run `fetch --to` again on a host with network access."


class Target(Frozen):
    """A kind of machine that wheels are downloaded for."""

    arch: str
    #: Such as 3.11.
    python: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.arch}"


class FolderContents(Frozen):
    site: str
    #: The manifest's source, in words.
    asked: str
    strategy: str
    source: SourcePin
    #: The sources of further packages, by name.
    extras: dict[str, SourcePin] = {}
    #: What the manifest asked for each extra, in words.
    asked_extras: dict[str, str] = {}
    targets: list[Target]
    #: The archive that `mpi.build` compiles.
    mpi_source: Download | None = None

    @property
    def pins(self) -> list[SourcePin]:
        return [pin for pin in (self.source, *self.extras.values()) if pin != PREBUILT]


class Index(Stored):
    FORMAT = "buildkit-fetched"

    created: datetime
    tool: str
    #: None until every file is written.
    contents: FolderContents | None
    #: Each file's SHA-256.
    files: dict[str, str]


def describe_source(source: Source) -> str:
    """Both machines must get the same text, so local paths are left out."""
    if source.git:
        return f"{source.ref or 'HEAD'} of {without_credentials(source.git)}"
    if source.debian:
        return f"Debian's {source.debian}"
    return f"the archive with checksum {source.sha256}" if source.archive else "a local checkout"


def describe_extras(site: Site) -> dict[str, str]:
    def describe(extra: Extra) -> str:
        release = f"version {extra.version}" if extra.version else "its recipe's release"
        kind = "the wheel of " if extra.prebuilt else ""
        return describe_source(extra.source) if extra.source else kind + release

    return {name: describe(extra) for name, extra in site.extras.items()}


def _repositories(pin: SourcePin) -> list[Submodule]:
    own = [] if pin.snapshot else [Submodule(path="", url=pin.location, commit=pin.commit or "")]
    return [*own, *pin.submodules, *pin.clones]


def _pack_name(repository: Submodule) -> str:
    return f"sources/{repository.commit}.pack"


def _tar_name(pin: SourcePin) -> str:
    return f"sources/{pin.snapshot}.tar"


def _download_name(file: Download) -> str:
    return f"downloads/{Path(file.path).name}"


def _read_index(folder: Path) -> Index:
    index = Index.load(folder / INDEX)
    for name in index.files:
        if name.startswith("/") or ".." in name.split("/"):
            raise DamagedFileError(f"{folder / INDEX} names {name!r}, outside its folder.")
    return index


def _save_index(folder: Path, contents: FolderContents | None, files: dict[str, str]) -> None:
    Index(created=now(), tool=__version__, contents=contents, files=files).save(folder / INDEX)


def claim_folder(folder: Path) -> None:
    """Accepts only a new or empty folder, or one that `fetch --to` wrote before."""
    if (folder / INDEX).exists():
        _read_index(folder)
        return
    if folder.is_file() or {path.name for path in folder.glob("[!.]*")} - {"lost+found"}:
        raise InputError(f"--to {folder} holds other files.", fix="Give a new or empty folder.")
    try:
        _save_index(folder, None, {})
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}.", fix="Give --to another folder."
        ) from error


def write_folder(
    folder: Path, contents: FolderContents, wheels: Iterable[Path], access: Access
) -> int:
    """Fills a claimed folder from the workspace. Returns its size in bytes."""
    writers: dict[str, Callable[[Path], object]] = {
        f"packages/{wheel.name}": partial(shutil.copyfile, wheel) for wheel in wheels
    }
    for pin in contents.pins:
        for one in _repositories(pin):
            writers[_pack_name(one)] = partial(Mirror(one.url, access).write_pack, one.commit)
        for file in pin.downloads:
            writers[_download_name(file)] = partial(
                shutil.copyfile, kept_download(file, access.cache)
            )
        if pin.snapshot:
            tree = Snapshots(access.cache).folder(pin.snapshot)
            writers[_tar_name(pin)] = partial(_write_tar, tree)
    if archive := contents.mpi_source:
        writers[archive.path] = partial(shutil.copyfile, kept_download(archive, access.cache))
    earlier = _read_index(folder).files
    _save_index(folder, None, earlier | dict.fromkeys(writers, ""))
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    for name, write in writers.items():
        (folder / name).parent.mkdir(exist_ok=True)
        write(folder / name)
    _save_index(folder, contents, {name: file_digest(folder / name) for name in writers})
    return sum((folder / name).stat().st_size for name in writers)


def _write_tar(tree: Path, archive: Path) -> None:
    # The archive is no more readable than the most private file in it.
    modes = ((tree / name).lstat().st_mode for name in list_files(tree))
    archive.touch(reduce(operator.and_, modes, 0o666) | 0o600)
    with tarfile.open(archive, "w") as tar:
        tar.add(tree, "source")


def open_offline_folder(
    folder: Path | None, layout: Layout, *, offline: bool
) -> OfflineFolder | None:
    """Opens the folder given with --from, or the workspace itself if `fetch --to` wrote it."""
    if not folder and not (offline and (layout.workspace / INDEX).exists()):
        return None
    folder = folder or layout.workspace
    if not (folder / INDEX).is_file():
        raise InputError(
            f"{folder} is not a folder that `fetch --to` wrote: it has no {INDEX}.",
            fix="Give --from the folder that holds that file.",
        )
    index = _read_index(folder)
    if not index.contents:
        raise SourceError(f"The `fetch --to` that wrote {folder} did not finish.", fix=_COPY_AGAIN)
    return OfflineFolder(folder, index.contents, index.files)


@dataclass(frozen=True)
class OfflineFolder:
    folder: Path
    contents: FolderContents
    files: dict[str, str]

    def check_matches(self, site: Site, toolchain: Toolchain) -> None:
        contents = self.contents
        has = f"{contents.asked} for the {contents.strategy} strategy"
        asked = describe_source(site.source) if site.needs_source else contents.asked
        needs = f"{asked} for the {site.build.strategy} strategy"
        if has != needs:
            raise SourceError(
                f"{self.folder} holds {has}, and this build needs {needs}.",
                fix="Give `fetch` and `build` the same --site, --ref, --source and --strategy.",
            )
        refs = (site.source.ref, *site.source.ref_fallbacks)
        if site.needs_source and site.source.git and contents.source.ref not in refs:
            raise SourceError(
                f"{self.folder} holds the fallback `{contents.source.ref}`, because the repository "
                f"had no `{site.source.ref}`, and this build does not allow that fallback.",
                fix="Give `fetch` and `build` the same --site and --ref.",
            )
        for name, asked in describe_extras(site).items():
            if (held := contents.asked_extras.get(name, "nothing")) != asked:
                raise SourceError(
                    f"For {name}, {self.folder} holds {held}, and this build needs {asked}.",
                    fix="Run `fetch --to` again with this manifest.",
                )
        python = ".".join(toolchain.python.version.split(".")[:2])
        ours = Target(arch=toolchain.platform.split()[0], python=python)
        if ours not in contents.targets:
            raise SourceError(
                f"{self.folder} has packages for {', '.join(map(str, contents.targets))}, and this "
                f"build is for {ours}.",
                fix=f"Run `fetch --to` again with --arch {ours.arch} --python {ours.python}.",
            )

    def _check_files(self) -> None:
        def problem(name: str) -> str | None:
            if not os.access(self.folder / name, os.R_OK):
                return f"{name} is missing"
            return (
                None if file_digest(self.folder / name) == self.files[name] else f"{name} differs"
            )

        if problems := list(filter(None, map(problem, self.files))):
            more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
            raise SourceError(
                f"{self.folder} is damaged or was not copied completely: "
                f"{', '.join(problems[:3])}{more}.",
                fix=_COPY_AGAIN,
            )

    def import_sources(self, site: Site, access: Access) -> SourcePin:
        """Checks every file, and fills the workspace from them. The folder is only read."""
        self._check_files()
        for pin in self.contents.pins:
            self._import_source(pin, access)
        if not site.needs_source:
            return PREBUILT
        source = site.source
        refs = [source.ref, *source.ref_fallbacks]
        for missing in refs[: refs.index(self.contents.source.ref)] if source.git else ():
            Mirror(source.location, access).remember(str(missing), None)
        return self.contents.source.model_copy(update={"clones": [], "downloads": []})

    def _import_source(self, pin: SourcePin, access: Access) -> None:
        for one in _repositories(pin):
            Mirror(one.url, access).read_pack(one.commit, self.folder / _pack_name(one))
        for clone in pin.clones:
            Mirror(clone.url, access).remember(clone.ref, clone.commit)
        for file in pin.downloads:
            if not kept_download(file, access.cache).is_file():
                keep_download(file, self.folder / _download_name(file), access.cache)
        snapshots = Snapshots(access.cache)
        if not pin.snapshot:
            Mirror(pin.location, access).remember(pin.ref or "HEAD", pin.commit or "")
        elif not snapshots.holds(pin.snapshot):
            archive = self.folder / _tar_name(pin)
            if snapshots.add(partial(unpack, archive, (), access)) != pin.snapshot:
                raise SourceError(
                    f"{archive} does not match the source that the folder's index names.",
                    fix=_COPY_AGAIN,
                )

    def wheelhouse(self, plain: Wheelhouse) -> Wheelhouse:
        """A wheelhouse whose pip sees only this folder's wheels, and verifies their checksums."""
        links = (
            f'<a href="{html.escape((self.folder / name).as_uri())}#sha256={html.escape(sha256)}">'
            for name, sha256 in self.files.items()
            if name.endswith(".whl")
        )
        text = "\n".join(["<!DOCTYPE html>", *(f"{link}wheel</a>" for link in links)])
        page = plain.cache / "packages" / f"carried-{digest_of(text)[:16]}.html"
        write_atomically(page, text)
        settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": page.as_uri()}
        runner = without_pip_settings(plain.runner).with_env(settings)
        return _OfflineWheelhouse(plain.cache, plain.python, runner)


class _OfflineWheelhouse(Wheelhouse):
    def resolve(self, requirements: Sequence[str], **settings: Any) -> PackageSet:
        """Keeps the versions that the workspace still holds. Others come from the folder alone."""
        settings.update(earlier=(), offline=False)
        try:
            return super().resolve(requirements, **settings)
        except CommandError as error:
            raise CommandError(
                f"The folder lacks a wheel for one of {', '.join(requirements)}.",
                fix="Run `fetch --to` again with this manifest. If this machine's glibc is older "
                "than 2.28, add --glibc.",
                output=error.output,
            ) from error
