"""A git source: the commit and its nested submodules, or a few of its files."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from buildkit.errors import CommandError, SourceError
from buildkit.files import remove
from buildkit.lock.lockfile import SourcePin, Submodule
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.addresses import is_local, resolve_submodule_url, without_credentials
from buildkit.source.mirror import Mirror, init_repository, is_refusal

#: Each takes about ten processes and threads, and a login node may allow a user only 100.
_PARALLEL_FETCHES = 4


def resolve_ref(source: Source, access: Access) -> tuple[str | None, str]:
    """The ref to build, which may be one of the source's fallbacks, and its commit."""
    refs = [source.ref or "HEAD", *source.ref_fallbacks]
    ref, commit = Mirror(source.location, access).resolve_first(refs)
    return source.ref and ref, commit


def fallback_warning(source: Source, pin: SourcePin) -> str | None:
    if pin.ref == source.ref or pin.ref not in source.ref_fallbacks:
        return None
    return (
        f"Warning: {pin.location} has no `{source.ref}`, so this build uses `{pin.ref}` from "
        "ref_fallbacks."
    )


def pin_git(source: Source, access: Access, last_good: str | None) -> SourcePin:
    url = source.location
    mirror = Mirror(url, access)
    ref, commit = resolve_ref(source, access)
    mirror.fetch(commit, back_to=last_good)

    def fetch(submodule: Submodule) -> list[Submodule]:
        Mirror(submodule.url, access).fetch(submodule.commit)
        return _submodules_of(submodule, access)

    submodules: list[Submodule] = []
    level = _submodules_of(Submodule(path="", url=url, commit=commit), access)
    pool = ThreadPoolExecutor(_PARALLEL_FETCHES)
    try:
        while level:
            submodules += level
            level = [nested for found in pool.map(fetch, level) for nested in found]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return SourcePin(
        kind="git",
        location=without_credentials(url),
        ref=ref,
        commit=commit,
        submodules=[s.model_copy(update={"url": without_credentials(s.url)}) for s in submodules],
    )


def _submodules_of(parent: Submodule, access: Access) -> list[Submodule]:
    mirror = Mirror(parent.url, access)
    listing = mirror.probe("config", "-z", "--list", f"--blob={parent.commit}:.gitmodules")
    sections: dict[str, dict[str, str]] = {}
    for entry in filter(None, listing.stdout.split("\0")):
        key, _, value = entry.partition("\n")
        section, _, name = key.rpartition(".")
        sections.setdefault(section, {})[name] = value
    urls = {
        section["path"].rstrip("/"): resolve_submodule_url(section["url"], parent.url)
        for section in sections.values()
        if "path" in section and "url" in section and section.get("update") != "none"
    }
    if not urls:
        return []
    found = []
    for entry in mirror.git("ls-tree", "-r", "-z", parent.commit).stdout.split("\0"):
        facts, _, path = entry.partition("\t")
        if facts.startswith("160000 ") and path in urls:
            if is_local(urls[path]) and not is_local(parent.url):
                raise SourceError(
                    f"Submodule {path} of a remote repository points at a local path.",
                    fix="Correct its url in .gitmodules.",
                )
            whole = str(PurePosixPath(parent.path, path))
            found.append(Submodule(path=whole, url=urls[path], commit=facts.split()[2]))
    return found


def export_git(pin: SourcePin, access: Access, folder: Path) -> None:
    assert pin.commit
    Mirror(pin.location, access).export(pin.commit, folder)
    for submodule in pin.submodules:
        Mirror(submodule.url, access).export(submodule.commit, folder / submodule.path)


def fetch_files(url: str, commit: str, paths: Sequence[str], access: Access, folder: Path) -> None:
    """Writes only `paths` of a commit, without downloading the other files."""
    mirror = Mirror(url, access)
    if not mirror.has_or_copies(commit):
        access.require_network(f"Commit {commit[:12]} of {without_credentials(url)}")
        try:
            with mirror.partial_clone(commit, depth=1) as partial:
                if _fetch_blobs(partial, commit, paths):
                    return _write_files(partial, commit, paths, folder)
        except CommandError as error:
            if not is_refusal(error):
                raise
        mirror.fetch(commit)  # Some servers give out only their branches and tags.
    return _write_files(mirror, commit, paths, folder)


def _fetch_blobs(partial: Mirror, commit: str, paths: Sequence[str]) -> bool:
    present = partial.git("ls-tree", "--name-only", commit, "--", *paths).stdout.split()
    try:
        for path in present:
            partial.remote("cat-file", "-s", f"{commit}:{path}")
    except CommandError:
        return False  # Under its older protocol, git may report a refusal as a broken connection.
    return True


def _write_files(mirror: Mirror, commit: str, paths: Sequence[str], folder: Path) -> None:
    for path in paths:
        if (text := mirror.read(commit, path)) is not None:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(os.fsencode(text))


def mark_commit(pin: SourcePin, access: Access, tree: Path, *, whole: bool) -> None:
    """Writes the .git/HEAD that PyTorch reads for its version.

    `whole` also brings the commit's objects, for a tree in which someone will run git.
    """
    if not pin.commit:
        remove(tree / ".git")  # An earlier source's.
        return
    git = access.runner.with_cwd(tree)
    init_repository(git)
    if whole and pin.kind == "git":
        mirror = Mirror(pin.location, access).path
        git.run(["git", "fetch", "--quiet", "--depth=1", "--", mirror, pin.commit])
        git.run(["git", "read-tree", pin.commit])
    (tree / ".git" / "HEAD").write_text(pin.commit + "\n")
