"""The lock file: a plan with everything pinned. Steps after `fetch` read only this."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from buildkit.files import digest_of
from buildkit.formats import Frozen, Stored
from buildkit.site.model import Site
from buildkit.toolchain.host_probe import Toolchain

KEY_VERSION = 2


class Submodule(Frozen):
    path: str
    url: str
    commit: str


class Clone(Submodule):
    """A repository that PyTorch's build would clone into its tree."""

    ref: str


class Download(Frozen):
    """A file that PyTorch's build would download, and where the tree gets it instead."""

    path: str
    url: str
    sha256: str


class SourcePin(Frozen):
    kind: str
    #: Without credentials.
    location: str
    #: The branch or tag that was asked for, or a Debian package's version.
    ref: str | None = None
    commit: str | None = None
    #: Whether a local checkout had uncommitted edits.
    dirty: bool = False
    submodules: list[Submodule] = []
    #: The digest of the files, for a source that is kept as a copy and not in a mirror.
    snapshot: str | None = None
    clones: list[Clone] = []
    downloads: list[Download] = []

    def __str__(self) -> str:
        edits = "with uncommitted edits" if self.dirty else None
        parts = [self.ref or self.location, self.commit and f"at {self.commit[:10]}", edits]
        return " ".join(filter(None, parts))

    @property
    def content(self) -> object:
        own = self.snapshot or [self.commit, [(s.path, s.commit) for s in self.submodules]]
        added = [(c.path, c.commit) for c in self.clones]
        added += [(d.path, d.sha256) for d in self.downloads]
        return [own, added] if added else own


class Patch(Frozen):
    name: str
    text: str


class Package(Frozen):
    name: str
    version: str
    file: str
    sha256: str


class PackageSet(Frozen):
    #: A digest of the requirements and the Python that they were resolved for.
    request: str
    packages: list[Package]

    def version_of(self, name: str) -> str | None:
        return next((package.version for package in self.packages if package.name == name), None)


class ForeignTorch(Frozen):
    """A torch in the user's own environment, which a backend build sits on."""

    version: str
    #: The folders that the user's Python imports packages from.
    paths: list[str]
    digest: str


class ExtraPin(Frozen):
    """A further package, built against the installed torch and the MPI."""

    name: str
    #: None if nothing is compiled: its wheel is among `run_packages`, or comes with torch.
    source: SourcePin | None = None
    #: The name of the package that a stock torch brings for it.
    distribution: str | None = None
    folder: str = "."
    patches: list[Patch] = []
    #: On top of the lock file's own.
    variables: dict[str, str] = {}
    needs_torch: bool = True
    #: Earlier extras that it is compiled against.
    after: list[str] = []
    build_packages: PackageSet
    run_packages: PackageSet
    #: The text of the site's own check.
    check: str | None = None
    #: As in the lock file, for `variables`.
    secrets: str | None = None

    @property
    def content(self) -> object:
        """What shapes its wheel, apart from the toolchain and what it is compiled against."""
        patches = [patch.text for patch in self.patches]
        packages = [(package.name, package.version) for package in self.build_packages.packages]
        source = self.source and self.source.content
        content = [source, self.folder, patches, self.variables, self.needs_torch, packages]
        return [*content, self.secrets] if self.secrets else content

    @property
    def key(self) -> str:
        """What it adds to a build."""
        packages = [package.sha256 for package in self.run_packages.packages]
        return digest_of([self.name, self.content, self.after, packages, self.check])


class LockFile(Stored):
    FORMAT = "buildkit-lock"

    site_name: str
    #: The resolved manifest. Kept as plain data, so that it opens under any later model.
    manifest: dict[str, Any]
    source: SourcePin
    #: The source tree's release, such as 2.8.0.
    release: str
    patches: list[Patch]
    toolchain: Toolchain
    variables: dict[str, str]
    build_packages: PackageSet
    run_packages: PackageSet
    foreign_torch: ForeignTorch | None = None
    #: A digest of the tool's own sources that are compiled into the wheel.
    payload: str | None = None
    #: In the order in which they are built.
    extras: list[ExtraPin] = []
    #: Stands for the secrets that were removed from `variables`. It is a digest of their values
    #: and of a random salt that only the user can read, so it does not help to guess them.
    secrets: str | None = None
    #: How the keys are made. Version 1 knew the build packages by their versions alone, and its
    #: trees may have been patched wrongly.
    key_version: int = 1

    @cached_property
    def site(self) -> Site:
        return Site.model_validate(self.manifest)

    @property
    def stock_version(self) -> str | None:
        """The version of the torch beneath a backend."""
        foreign = self.foreign_torch
        return foreign.version if foreign else self.run_packages.version_of("torch")

    @property
    def is_mutable(self) -> bool:
        return self.site.build.install == "develop" or self.foreign_torch is not None

    @property
    def tree_key(self) -> str:
        """What shapes the patched and hipified source."""
        patches = [patch.text for patch in self.patches]
        inputs = [self.source.content, patches, self.site.gpu.vendor == "rocm"]
        return digest_of([*inputs, self.key_version] if self.key_version > 1 else inputs)

    @property
    def toolchain_key(self) -> str:
        """What shapes a compile, apart from the source."""
        pinned = self.build_packages.packages
        packages = [(p.name, p.sha256 if self.key_version > 1 else p.version) for p in pinned]
        foreign = self.foreign_torch.digest if self.foreign_torch else None
        toolchain = self.toolchain.model_dump(exclude={"python": {"executable"}})
        inputs = [toolchain, self.variables, packages, foreign, self.payload]
        return digest_of([*inputs, self.secrets] if self.secrets else inputs)

    @property
    def compile_key(self) -> str:
        """What shapes the wheel: never jobs, proxies, launch or scheduler settings."""
        return digest_of([self.site.build.strategy, self.tree_key, self.toolchain_key])

    @property
    def build_key(self) -> str:
        """What shapes the installed build."""
        packages = [package.sha256 for package in self.run_packages.packages]
        beneath = self.foreign_torch.paths if self.foreign_torch else None
        extras = sorted(extra.key for extra in self.extras)
        return digest_of([self.compile_key, packages, self.site.build.install, beneath, *extras])
