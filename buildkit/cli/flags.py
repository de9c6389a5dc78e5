"""Turns the flags that several tasks share into the library's objects."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.cli.render.output import console
from buildkit.errors import InputError

if TYPE_CHECKING:
    from buildkit.pipeline.events import Reporter
    from buildkit.site.manifest import Manifest
    from buildkit.store.builds import Build


def open_site(
    site: str,
    overrides: Sequence[str] = (),
    *,
    ref: str = "",
    source: str = "",
    strategy: str = "",
    account: str = "",
) -> Manifest:
    """Loads the manifest that the flags describe."""
    from buildkit.site.manifest import load_manifest, with_account
    from buildkit.site.search import default_site

    settings = list(overrides)
    if source:
        is_repository = ref or "://" in source or source.rstrip("/").endswith(".git")
        settings.append(f"source.{'git' if is_repository else 'path'}={source}")
    settings += [f"source.ref={ref}"] if ref else []
    settings += [f"build.strategy={strategy}"] if strategy else []
    manifest = load_manifest(site or default_site(os.environ), os.environ, settings)
    resolved = manifest.resolve(os.environ)[0]
    is_unused = bool(ref or source) and not resolved.needs_source
    # --source asks for that source's backend, and so does a --ref that would change nothing else.
    if resolved.build.backend == "auto" and resolved.backend != "source" and (source or is_unused):
        settings.append("build.backend=source")
        manifest = load_manifest(str(manifest.path), os.environ, settings)
    elif is_unused:
        raise InputError(
            f"{'--source' if source else '--ref'} would have no effect, because this site compiles "
            "only buildkit's MPI backend, for the prebuilt torch in build.torch.",
            fix="To build that source's own backend, add --set build.backend=source.",
        )
    if account and not resolved.scheduler:
        raise InputError(
            f"--account was given, but site {manifest.name} has no scheduler.",
            fix="Leave out --account.",
        )
    return with_account(manifest, account, os.environ)


def site_in_use(build: Build | None = None) -> str:
    """The default --site of a task that uses builds: that of the loaded module or active venv.

    The order is $BUILDKIT_SITE, the site of `build`, that of the active build, this host's site.
    """
    from buildkit.releases.active import active_build
    from buildkit.releases.site_copy import manifest_of
    from buildkit.site.layout import published_manifest
    from buildkit.site.search import default_site

    for known in () if os.environ.get("BUILDKIT_SITE") else (build, active_build(os.environ)):
        if known and (manifest := manifest_of(known, os.environ)):
            if manifest == published_manifest(known.prefix.parent.parent):
                os.environ.pop("BUILDKIT_HOME", None)  # It would hide these builds.
            return str(manifest)
    return default_site(os.environ)


def open_build(site: str, overrides: Sequence[str], build_id: str) -> Build:
    from buildkit.store.builds import Builds
    from buildkit.store.site_lookup import locate_site

    manifest = open_site(site or site_in_use(), overrides)
    return Builds(locate_site(manifest, os.environ)[1]).chosen(build_id)


def open_reporter(*, stderr: bool = False) -> Reporter:
    from buildkit.cli.render.progress import ConsoleReporter

    return ConsoleReporter(console(stderr=stderr))


def require_build(build_id: str) -> None:
    if not build_id:
        raise InputError(
            "No build was given.", fix="Add --build ID. The `status` task lists the ids."
        )


def parse_count(text: str, flag: str, most: int = 100_000, least: int = 1) -> int | None:
    if text and not (re.fullmatch(r"[0-9]{1,9}", text) and least <= int(text) <= most):
        raise InputError(
            f"{flag} must be a whole number from {least} to {most}, got '{text}'.",
            fix=f"Correct {flag}.",
        )
    return int(text) if text else None


def absolute_path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def program_words() -> list[str]:
    """The program and its arguments, which follow `--` on the command line."""
    return sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
