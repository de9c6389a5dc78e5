"""A Debian source package, through the machine's own apt mirror and with private apt state."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path

from buildkit.errors import CommandError, SourceError
from buildkit.files import remove, scratch_beside
from buildkit.source.access import Access
from buildkit.source.archive import unpack

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# The hooks are the administrator's, for the system's own state.
_APT_CONFIG = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Acquire::Retries "3";
APT::Update::Error-Mode "any";
"""


def _codename() -> str | None:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return None
    return release.get("VERSION_CODENAME") if release["ID"] == "debian" else None


def debian_mirrors(access: Access) -> list[str]:
    """The repositories in this machine's apt sources that carry its own Debian release."""
    if not (codename := _codename()) or not _KEYRING.is_file():
        return []
    listing = access.runner.capture(["apt-get", "update", "--print-uris"], check=False).stdout
    found = re.findall(rf"^'(\S+?)/+dists/{codename}/InRelease'", listing, re.MULTILINE)
    return sorted(dict.fromkeys(found), key=lambda mirror: "debian.org" not in mirror)


def fetch_debian(
    package: str, suite: str | None, only: Sequence[str], access: Access, folder: Path
) -> str:
    """Unpacks the package into `folder`, and returns its version.

    Files named by `only` are upstream's, without Debian's patches.
    """
    access.require_network(f"Debian's {package}")
    mirrors = debian_mirrors(access)
    if not mirrors:
        raise SourceError(
            f"Debian's source package {package} needs a Debian apt mirror, and there is none here.",
            fix="Run this on Debian, or use a git or archive source.",
        )
    with scratch_beside(folder) as scratch:
        for mirror in mirrors:
            try:
                _download(package, f"{mirror} {suite or _codename()} main", access, scratch)
                break
            except CommandError:
                if mirror == mirrors[-1]:
                    raise
        (control,) = scratch.glob("*.dsc")
        if only:
            unpack(next(scratch.glob("*.orig.tar.*z*")), only, access, folder)
        else:
            folder.rmdir()
            access.runner.run(["dpkg-source", "--no-copy", "--extract", control, folder])
            remove(folder / ".pc")
        return control.stem.partition("_")[2]


def _download(package: str, repository: str, access: Access, scratch: Path) -> None:
    (scratch / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    (scratch / "apt.conf").write_text(_APT_CONFIG)
    (scratch / "sources.list").write_text(f"deb-src [signed-by={_KEYRING}] {repository}\n")
    apt = [
        "apt-get",
        "--quiet",
        f"-c={scratch}/apt.conf",
        f"-oDir::Etc::SourceList={scratch}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={scratch}/lists",
        f"-oDir::Cache={scratch}",
    ]
    runner = access.runner.with_cwd(scratch)
    runner.run([*apt, "update"], timeout=access.timeout)
    runner.run(
        [*apt, "source", "--download-only", "--only-source", package], timeout=access.timeout
    )
