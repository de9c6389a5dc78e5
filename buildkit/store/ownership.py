"""Records which manifest owns a site's folders, since two manifests can have the same file name."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import digest_of
from buildkit.formats import Stored
from buildkit.payload.redactor import Redactor
from buildkit.site.layout import Layout
from buildkit.site.manifest import Manifest, ResolvedManifest, load_manifest
from buildkit.site.search import known_sites, site_folders
from buildkit.store.permissions import share

OWNER_FILE = "owner.json"
#: Manifests that differ only in these ask for the same builds.
_NOT_ABOUT_BUILDS = {"description", "hosts", "workspace", "releases", "launch", "scheduler"}
_NOT_ABOUT_BUILDS |= {"doctor", "rules", "nightly", "clean", "cache", "permissions", "module"}


class Owner(Stored):
    FORMAT = "buildkit-site-owner"

    manifest: str
    #: Whether it is in the `sites` folder of a checkout or an installation of buildkit.
    shipped: bool
    #: Digests of what it builds and of its source alone, without overrides or secrets.
    builds: str
    source: str

    @classmethod
    def of(cls, manifest: Manifest, environ: Mapping[str, str]) -> Owner:
        if manifest.overrides:
            with contextlib.suppress(InputError):  # It may be valid only with them.
                manifest = load_manifest(str(manifest.path), environ)
        site = manifest.resolve({})[0]
        dumped = site.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_ABOUT_BUILDS)
        settings = Redactor().data(dumped)
        return cls(
            manifest=str(manifest.path),
            shipped=_is_shipped(manifest.path),
            builds=digest_of(settings),
            source=digest_of(settings.get("source")),
        )

    def is_same_site(self, other: Owner, environ: Mapping[str, str]) -> bool:
        """Whether `other` is this manifest after an edit, a copy, a move or an upgrade."""
        path = Path(other.manifest)
        if _is_same_file(self.manifest, path) or self.builds == other.builds:
            return True
        if self.shipped:  # A user's own manifest of that name takes the shipped one's place.
            found = known_sites(site_folders(environ)).get(path.stem)
            if other.shipped or (found and _is_same_file(found, path)):
                return True
        return self.is_gone and self.source == other.source

    @property
    def is_gone(self) -> bool:
        try:
            Path(self.manifest).stat()
        except OSError as error:
            return not isinstance(error, PermissionError)
        return False


def check_owner(manifest: Manifest, folder: Path, environ: Mapping[str, str]) -> None:
    """Refuses a site's folder that belongs to another manifest.

    A user who can only read the folder has chosen another's builds on purpose, and may go on.
    """
    if isinstance(manifest, ResolvedManifest) or not os.access(folder, os.W_OK):
        return  # A job's manifest was checked when the job was submitted.
    owner = Owner.load_if_intact(folder / OWNER_FILE)
    if not owner or _is_same_file(owner.manifest, manifest.path):
        return
    if not owner.is_same_site(Owner.of(manifest, environ), environ):
        raise InputError(
            f"{folder} belongs to the manifest {owner.manifest}. {manifest.path} has the same "
            "name, and asks for other builds.",
            fix=f"Rename {manifest.path.name} to give it a site of its own. If it replaces that "
            f"manifest, run: {shlex.join(['rm', str(folder / OWNER_FILE)])}",
        )


def claim_site(manifest: Manifest, layout: Layout, environ: Mapping[str, str]) -> None:
    """Records the owner in `releases` and in the workspace. Call it with the site's lock held."""
    if isinstance(manifest, ResolvedManifest):
        return
    new = Owner.of(manifest, environ)
    for folder in layout.site_folders:
        check_owner(manifest, folder, environ)
    for folder in layout.site_folders:
        old = Owner.load_if_intact(folder / OWNER_FILE)
        # A mere copy must not take the site from the original, which may be edited next.
        is_copy = old and old.builds == new.builds and not old.is_gone
        if not is_copy:
            new.save(folder / OWNER_FILE)
            share(folder / OWNER_FILE)


def _is_same_file(one: str | Path, other: str | Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _is_shipped(path: Path) -> bool:
    """Goes by the folder layout, so that a job's copy of buildkit gives the same answer."""
    top = path.parent.parent
    packages = (top / "buildkit", top.parent)
    return path.parent.name == "sites" and any(
        os.access(package / "shipped.py", os.F_OK) for package in packages
    )
