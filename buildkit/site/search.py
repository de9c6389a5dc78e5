"""Finding a manifest by name or path."""

import fnmatch
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from buildkit import shipped
from buildkit.errors import InputError, did_you_mean
from buildkit.site.document import read_document

SUFFIXES = (".yaml", ".yml")


def user_sites(environ: Mapping[str, str]) -> Path:
    config = environ.get("XDG_CONFIG_HOME") or Path(environ.get("HOME") or Path.home(), ".config")
    return Path(config, "buildkit", "sites")


def site_folders(environ: Mapping[str, str]) -> list[Path]:
    """Where names are looked up, in order."""
    listed = [Path(part) for part in environ.get("BUILDKIT_SITES", "").split(":") if part]
    return [*(folder.absolute() for folder in listed), user_sites(environ), shipped.SITES]


def known_sites(folders: Sequence[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder in folders:
        for path in sorted(folder.glob("*")):
            if path.suffix in SUFFIXES:
                found.setdefault(path.stem, path)
    return found


def find_site(
    name: str, folders: Sequence[Path], *, start: Path, skip: Sequence[Path] = ()
) -> Path:
    """A path is taken from `start`. `skip` lets a user's `vista` extend the shipped `vista`."""
    if "/" in name or name.endswith(SUFFIXES):
        path = start / Path(name).expanduser()
        if not path.is_file():
            raise InputError(f"There is no manifest at {path}.", fix="Check the path.")
        return path.parent.resolve() / path.name
    candidates = [folder.resolve() / (name + suffix) for folder in folders for suffix in SUFFIXES]
    existing = [path for path in candidates if path.is_file()]
    if existing:
        return next((path for path in existing if path not in skip), existing[0])
    names = sorted(known_sites(folders))
    fix = did_you_mean(name.lower(), names) or f"Give a path, or one of {', '.join(names)}."
    if beside := [name + suffix for suffix in SUFFIXES if (start / (name + suffix)).is_file()]:
        fix = f"To use the file in this folder, write {beside[0]}."
    raise InputError(f"There is no site named `{name}`.", fix=fix)


def default_site(environ: Mapping[str, str]) -> str:
    """$BUILDKIT_SITE, or the one manifest whose own `hosts` matches this host."""
    if site := environ.get("BUILDKIT_SITE"):
        return site
    folders = site_folders(environ)
    sites, names = known_sites(folders), {socket.gethostname(), socket.getfqdn()}

    def matches(site: str) -> bool:
        # A user's `vista` that says nothing of hosts has those of the shipped `vista`.
        files = (folder / (site + suffix) for folder in folders for suffix in SUFFIXES)
        patterns = next(filter(None, map(_host_patterns, files)), [])
        return any(fnmatch.filter(map(str.lower, names), pattern) for pattern in patterns)

    matching = list(filter(matches, sites))
    if len(matching) == 1:
        return matching[0]
    shown = max(names, key=lambda name: (not name.startswith("localhost"), len(name)))
    raise InputError(
        f"No site was given, and {' and '.join(matching) or 'no manifest'} "
        f"{'both match' if matching else 'matches'} this host ({shown}).",
        fix=f"Add --site with one of {', '.join(matching or sites)}, or set BUILDKIT_SITE.",
    )


def _host_patterns(path: Path) -> list[str]:
    try:
        hosts = {key.lower(): value for key, value in read_document(path, []).items()}.get("hosts")
    except InputError:
        return []  # Another site's broken manifest must not stop this command.
    return [
        h.lower() for h in (hosts if isinstance(hosts, list) else [hosts]) if isinstance(h, str)
    ]
