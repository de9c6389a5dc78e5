"""Finding a site's builds, without surveying the machine."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from buildkit.errors import PreflightError
from buildkit.machine.modules import load_modules
from buildkit.site.layout import Places, places_of
from buildkit.site.manifest import Manifest
from buildkit.site.model import Site
from buildkit.store.ownership import check_owner
from buildkit.toolchain.host_probe import unset_error


def locate_site(manifest: Manifest, caller: Mapping[str, str]) -> tuple[Site, Places]:
    """Loads the site's modules only if their variables may matter."""
    site, unset = manifest.resolve(caller)
    bare, _ = manifest.resolve({})
    place_keys = () if caller.get("BUILDKIT_HOME") else ("workspace", "releases")
    is_fixed = all(getattr(site, key) == getattr(bare, key) for key in place_keys)
    if site.modules and (not is_fixed or any(variable.key in place_keys for variable in unset)):
        with contextlib.suppress(PreflightError):  # Broken modules must not hide the builds.
            site, unset = manifest.resolve(load_modules(site.modules, caller).variables)
    needed = "releases" if site.releases else "workspace"
    if missing := [v for v in unset if v.key == needed and needed in place_keys]:
        raise unset_error(missing, site)
    places = places_of(manifest.name, site, caller)
    check_owner(manifest, places.releases / places.site, caller)
    return site, places
