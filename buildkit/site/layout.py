"""Where a site's files go."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit import shipped
from buildkit.site.model import Site


@dataclass(frozen=True)
class Layout:
    """`workspace` may be purged, since it can be made again and `releases` does not need it."""

    site: str
    workspace: Path
    releases: Path
    #: None puts each run's logs beside the run.
    logs: Path | None

    @property
    def cache(self) -> Path:
        """Mirrors, packages and wheels, shared by all sites of the workspace."""
        return self.workspace / "cache"

    @property
    def site_folders(self) -> list[Path]:
        """The site's own folders in `releases` and `workspace`, which are often the same."""
        return list(dict.fromkeys([self.releases / self.site, self.workspace / self.site]))

    @property
    def trees(self) -> Path:
        return self.workspace / self.site / "trees"

    @property
    def builds(self) -> Path:
        return self.releases / self.site / "builds"

    @property
    def runs(self) -> Path:
        return self.releases / self.site / "runs"

    def lock_files(self) -> list[Path]:
        """The lock files of all runs, newest first."""
        return sorted(self.runs.glob("*/lock.json"), reverse=True)

    @property
    def jobs(self) -> Path:
        """A folder for each submission, with its scripts and their output."""
        return self.releases / self.site / "jobs"

    @property
    def current(self) -> Path:
        return self.releases / self.site / "current"

    @property
    def site_lock(self) -> Path:
        return self.releases / self.site / "holder.json"


def published_manifest(site_folder: Path) -> Path:
    """The copy of the manifest for a site's users. A manifest's file gives the site its name."""
    return site_folder / "manifest" / f"{site_folder.name}.yaml"


def user_cache(environ: Mapping[str, str]) -> Path:
    """A cache folder for users who run someone else's builds and cannot write beside them."""
    cache = environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME") or Path.home(), ".cache")
    return Path(cache, "buildkit")


def layout_of(name: str, site: Site, environ: Mapping[str, str]) -> Layout:
    if home := environ.get("BUILDKIT_HOME"):
        root = Path(home).expanduser().absolute()
        return Layout(name, root, root, logs=None)
    data = environ.get("XDG_DATA_HOME") or Path(environ.get("HOME") or Path.home(), ".local/share")
    workspace = Path(site.workspace or Path(data, "buildkit"))
    logs = shipped.CHECKOUT / "logs" / name if shipped.CHECKOUT else None
    return Layout(name, workspace, Path(site.releases or workspace), logs)
