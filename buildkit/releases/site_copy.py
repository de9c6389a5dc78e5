"""The copy of a site's manifest that its users get, and finding it from a module or a venv.

The publisher's own manifest may be private, and its ${WORK} is another folder for each user.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from buildkit.errors import BuildkitError
from buildkit.files import printable
from buildkit.payload.redactor import Redactor
from buildkit.redaction import restored
from buildkit.site.layout import Layout, published_manifest
from buildkit.site.manifest import UNEXPANDED_KEYS, load_manifest
from buildkit.site.model import Launch, Site
from buildkit.site.variables import escape
from buildkit.store.builds import Build
from buildkit.store.ownership import OWNER_FILE, Owner
from buildkit.store.site_lookup import locate_site

#: These follow the manifest as it is now. The rest is as the build was made.
_FOR_USERS = ("description", "launch", "scheduler", "clean", "module", "permissions")
#: The publisher's own files, addresses and account.
_LEFT_OUT: dict[str, Any] = {
    **dict.fromkeys(("extends", "hosts", "workspace", "patches", "rules", "extras"), True),
    **dict.fromkeys(("cache", "nightly"), True),
    "scheduler": {"account": True, **{job: {"account"} for job in ("compile", "prove", "run")}},
}
_HEADING = "# Written by buildkit for the site's users. Publishing a build replaces this file.\n"


def without_secrets(launch: Launch) -> Launch:
    env = restored(Redactor(os.environ, launch.env).variables(launch.env), {})
    return launch.model_copy(update={"env": env})


def manifest_text(site: Site, build: Build, layout: Layout) -> str:
    current = {key: getattr(site, key) for key in _FOR_USERS}
    current |= {"launch": without_secrets(site.launch), "releases": str(layout.releases)}
    merged = build.record.lock.site.model_copy(update=current)
    dumped = merged.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=_LEFT_OUT)
    document = _escaped(Redactor(os.environ, *site.variable_sections).data(dumped), "")
    return _HEADING + yaml.safe_dump(document, sort_keys=False)


def _escaped(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {k: _escaped(v, f"{key}.{k}" if key else k) for k, v in value.items()}
    if isinstance(value, list):
        return [_escaped(item, key) for item in value]
    return escape(value) if isinstance(value, str) and key not in UNEXPANDED_KEYS else value


def owner_command(build: Build, *arguments: str) -> str:
    """A command for the site's owner to paste. It names the manifest, so it works in any folder."""
    home = build.prefix.parent.parent
    site = home.name
    with contextlib.suppress(BuildkitError, OSError):
        site = Owner.load(home / OWNER_FILE).manifest
    return printable(shlex.join(["buildkit", *arguments, "--site", site]))


def manifest_of(build: Build, environ: Mapping[str, str]) -> Path | None:
    """The manifest of a build's site: the original for those who can build there, else the copy."""
    home = build.prefix.parent.parent
    copy = published_manifest(home)
    has_copy = os.access(copy, os.R_OK)
    if os.access(home, os.W_OK) or not has_copy:
        with contextlib.suppress(BuildkitError, OSError):
            original = load_manifest(Owner.load(home / OWNER_FILE).manifest, environ)
            if locate_site(original, environ)[1].builds.parent.samefile(home):
                return original.path
    return copy if has_copy else None
