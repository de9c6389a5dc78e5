"""The manifest's `source`, and an extra's."""

from __future__ import annotations

from pydantic import model_validator

from buildkit.site.section import Section
from buildkit.site.values import Count, Location, Many, PathText, Ref, Sha256, Word

SOURCE_KINDS = ("git", "path", "archive", "debian")


class Source(Section):
    git: Location | None = None
    """A git repository."""
    ref: Ref | None = None
    """The branch, tag or commit to build. Default: the repository's default branch."""
    ref_fallbacks: Many[Ref] = ()
    """Refs to try in order, with a warning, when the repository has no branch or tag named `ref`.
    A manifest or flag that sets another `ref` does not inherit them."""
    path: PathText | None = None
    """A local checkout. It is copied with its uncommitted edits, and never changed."""
    archive: Location | None = None
    """A tar or zip file, by URL or path, that holds the submodules too."""
    sha256: Sha256 | None = None
    """The archive's checksum."""
    debian: Word | None = None
    """A Debian source package, as `NAME` or `NAME=VERSION`, from this machine's apt mirror."""
    suite: Word | None = None
    """The Debian release to take it from. Default: this machine's."""
    files: dict[str, Sha256] = {}
    """Checksums that files of the source must have, by path."""
    fallback: Source | None = None
    """Another source, used when this machine has no Debian mirror."""
    timeout: Count = 1800
    """Seconds that one download may take."""

    @model_validator(mode="after")
    def _names_one_place(self) -> Source:
        if sum(getattr(self, kind) is not None for kind in SOURCE_KINDS) != 1:
            raise ValueError("write exactly one of git, path, archive or debian")
        if self.archive and not self.sha256:
            raise ValueError("an archive needs its checksum; add sha256 (from sha256sum)")
        owners = {"ref": "git", "sha256": "archive", "suite": "debian", "fallback": "debian"}
        for key, kind in owners.items():
            if getattr(self, key) and not getattr(self, kind):
                raise ValueError(f"{key} applies only to {kind} sources; remove it, or use {kind}")
        if self.ref_fallbacks and not self.ref:
            raise ValueError("ref_fallbacks needs git and ref; add ref, or remove ref_fallbacks")
        return self

    @property
    def kind(self) -> str:
        return next((kind for kind in SOURCE_KINDS if getattr(self, kind)), "none")

    @property
    def location(self) -> str:
        return str(getattr(self, self.kind, ""))


#: The source of a manifest that names none.
NO_SOURCE = Source.model_construct()
