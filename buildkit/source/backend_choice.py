"""Chooses between buildkit's MPI backend and the source's own, and says what each needs."""

from collections.abc import Callable, Iterable, Iterator

from packaging.version import Version

from buildkit.errors import SourceError
from buildkit.lock.lockfile import Patch
from buildkit.site.model import BackendName, Site
from buildkit.source.patches import read_series, series_files
from buildkit.source.project import Project

_C10D = "torch/csrc/distributed/c10d"
BACKEND_FILES = (f"{_C10D}/ProcessGroupMPI.cpp", f"{_C10D}/ProcessGroupMPI.hpp")
#: What buildkit's C++ needs, both for its own backend and for the guard.
OLDEST_TORCH, C10D_HEADER = "2.6", f"{_C10D}/Backend.hpp"


def files_to_fetch(site: Site) -> tuple[str, ...]:
    """The only files that are taken from the source. Empty for a full build, which takes all."""
    if site.build.is_full:
        return ()
    return ("version.txt", *BACKEND_FILES) if site.backend == "source" else ("version.txt",)


def readable_patches(site: Site, release: str | None = None) -> Iterator[Patch]:
    """The site's patches that suit the release, or all of them while it is unknown."""
    for entry in site.patches:
        if "${" not in entry and series_files(entry):
            patches = read_series(entry).patches
            yield from (patch for patch, fits in patches if not release or release in fits)


def wanted_backend(site: Site, patches: Iterable[Patch]) -> BackendName:
    """Under `auto`, a patch to the source's backend selects that backend, or it would be unused."""
    is_patched = (f"/{file}" in patch.text for patch in patches for file in BACKEND_FILES)
    is_auto = site.build.backend == "auto" and site.build.is_full
    return "source" if is_auto and any(is_patched) else site.backend


def why_unsupported(release: str | None, tree: Project | None = None) -> str | None:
    """Why buildkit's C++ cannot be compiled against this PyTorch, as far as it is known."""
    if release and Version(Version(release).base_version) < Version(OLDEST_TORCH):
        return f"PyTorch {release} is older than {OLDEST_TORCH}"
    return f"the source has no {C10D_HEADER}" if tree and tree.read(C10D_HEADER) is None else None


def refuse_backend(site: Site, release: str | None, tree: Project | None = None) -> None:
    """`release` and `tree` describe the torch that the backend would be compiled against."""
    build = site.build
    if not build.is_full and build.backend == "buildkit" and site.own_patches:
        raise SourceError(
            f"{site.own_patches[0]} would not be built: with build.backend `buildkit`, the backend "
            "strategy compiles nothing from the source.",
            fix="Remove it from `patches`, or set build.backend to `source`.",
        )
    if not (reason := why_unsupported(release, tree if build.is_full else None)):
        return
    if not build.is_full:
        raise SourceError(
            f"The backend strategy cannot be used, because {reason}.",
            fix=f"Set build.torch to {OLDEST_TORCH}.0 or later, or use --strategy full.",
        )
    if build.backend == "buildkit":
        raise SourceError(
            f"buildkit's MPI backend cannot be built, because {reason}.",
            fix="Build a newer PyTorch, or set build.backend to `source`.",
        )


def choose_backend(
    site: Site, patches: Iterable[Patch], tree: Project, note: Callable[[str], None]
) -> BackendName | None:
    """For a full build. None means the source's own backend, without the guard."""
    refuse_backend(site, tree.release, tree)
    if reason := why_unsupported(tree.release, tree):
        note(f"The source's own MPI backend will run without buildkit's guard, because {reason}.")
        return None
    return wanted_backend(site, patches)
