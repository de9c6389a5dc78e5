"""Finds a site's folders without probing the machine."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from buildkit.errors import PreflightError
from buildkit.machine.modules import load_modules
from buildkit.site.layout import Layout, layout_of, published_manifest
from buildkit.site.manifest import Manifest
from buildkit.site.model import Site
from buildkit.store.ownership import check_owner
from buildkit.toolchain.host_probe import unset_error


def locate_site(manifest: Manifest, environ: Mapping[str, str]) -> tuple[Site, Layout]:
    """Loads the site's modules only if their variables may matter."""
    site, unset = manifest.resolve(environ)
    bare, _ = manifest.resolve({})
    place_keys = () if environ.get("BUILDKIT_HOME") else ("workspace", "releases")
    is_fixed = all(getattr(site, key) == getattr(bare, key) for key in place_keys)
    if site.modules and (not is_fixed or any(variable.key in place_keys for variable in unset)):
        with contextlib.suppress(PreflightError):  # Broken modules must not hide the builds.
            site, unset = manifest.resolve(load_modules(site.modules, environ).variables)
    needed = "releases" if site.releases else "workspace"
    if missing := [v for v in unset if v.key == needed and needed in place_keys]:
        raise unset_error(missing, site)
    layout = layout_of(manifest.name, site, environ)
    if manifest.path != published_manifest(layout.builds.parent.resolve()):
        check_owner(manifest, layout.builds.parent, environ)
    return site, layout
