"""What can be known of the source without fetching it."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from buildkit.errors import SourceError
from buildkit.lock.lockfile import LockFile
from buildkit.site.layout import Layout
from buildkit.site.model import Site
from buildkit.site.source import Source
from buildkit.source.addresses import without_credentials
from buildkit.source.project import Project

#: The PyTorch release behind each ref of Ohio State's fork, which has its own version numbers.
_FORK_RELEASES = {"hpc_ai_v1.0": "2.10.0", "hpc_ai_v2.0": "2.14.1"}


@dataclass(frozen=True)
class KnownSource:
    release: str | None = None
    #: The source's files. They are available for a local checkout, or after `fetch`.
    project: Project | None = None

    def read(self, name: str) -> str | None:
        return self.project.read(name) if self.project else None

    def is_at_least(self, release: str) -> bool:
        """False also when the release is not known."""
        return self.release is not None and Version(self.release) >= Version(release)


def known_source(site: Site, layout: Layout) -> KnownSource:
    source = site.source
    if not source.path:
        return KnownSource(_last_fetched(source, layout) or release_of_ref(source))
    project = Project.in_folder(Path(source.path))
    with contextlib.suppress(SourceError):  # `fetch` reports a broken checkout.
        return KnownSource(project.release, project)
    return KnownSource()


def _last_fetched(source: Source, layout: Layout) -> str | None:
    newest = next(iter(layout.lock_files()), None)
    lock = LockFile.load_if_intact(newest) if newest else None
    if not lock:
        return None
    asked = lock.manifest.get("source") or {}
    is_same = asked.get(source.kind) == without_credentials(source.location) and all(
        asked.get(key) == getattr(source, key) for key in ("ref", "sha256", "suite")
    )
    return lock.release if is_same else None


def release_of_ref(source: Source) -> str | None:
    if source.ref_fallbacks:  # The ref to build is not known until the remote is asked.
        return None
    named = re.fullmatch(r"(?:v|release/)(2\.\d+(?:\.\d+)?)(?:-rc\d+)?", source.ref or "")
    return named[1] if named else _FORK_RELEASES.get(source.ref or "")


def torch_release(site: Site, source: KnownSource) -> str | None:
    """The release whose headers are compiled: for a backend the stock wheel's, else the tree's."""
    if site.build.is_full or not site.build.torch:
        return source.release
    named = re.match(r"(?:torch-)?(\d+(?:\.\d+)+)", Path(site.build.torch).name)
    return named[1] if named else None
