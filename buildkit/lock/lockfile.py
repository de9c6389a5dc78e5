"""The lock file: a plan with everything pinned. Steps after `fetch` read only this."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from buildkit.files import digest_of
from buildkit.formats import Frozen, Stored
from buildkit.lock import keys
from buildkit.migrations import Json
from buildkit.site.model import BackendName, Site
from buildkit.toolchain.host_probe import Toolchain

#: Version 1 hashed only the versions of the build packages, and could patch a tree wrongly.
KEY_VERSION = 2
_KEYS = {
    "tree": keys.tree_key,
    "toolchain": keys.toolchain_key,
    "compile": keys.compile_key,
    "backend": keys.backend_key,
    "build": keys.build_key,
}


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


#: In place of a source, for buildkit's backend on a torch that the manifest names.
PREBUILT = SourcePin(kind="prebuilt", location="a prebuilt torch")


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
    """A torch in the user's own environment, on top of which the backend is built."""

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
    #: They are added to the lock file's own variables.
    variables: dict[str, str] = {}
    needs_torch: bool = True
    #: Earlier extras that it is compiled against.
    after: list[str] = []
    build_packages: PackageSet
    run_packages: PackageSet
    #: The text of the site's own check.
    check: str | None = None
    #: A digest of the secrets that were removed from `variables`, as in `LockFile.secrets`.
    secrets: str | None = None


class LockFile(Stored):
    FORMAT = "buildkit-lock"

    site_name: str
    #: The resolved manifest. Kept as plain data, so that it opens under any later model.
    manifest: dict[str, Any]
    source: SourcePin
    #: The source tree's release, such as 2.8.0. Without a source, that of the prebuilt torch.
    release: str
    patches: list[Patch]
    toolchain: Toolchain
    variables: dict[str, str]
    build_packages: PackageSet
    run_packages: PackageSet
    foreign_torch: ForeignTorch | None = None
    #: Whose code serves "mpi". None is the source's own without a guard, as in earlier releases.
    backend: BackendName | None = None
    #: A digest of the tool's own sources that are compiled into the backend's wheel.
    payload: str | None = None
    #: In the order in which they are built.
    extras: list[ExtraPin] = []
    #: Stands for the secrets that were removed from `variables`. It is a digest of their values
    #: and of a random salt that only the user can read, so it does not help to guess them.
    secrets: str | None = None
    #: Which form of the keys in lock/keys.py applies.
    key_version: int

    def to_document(self) -> Json:
        """The file holds its keys, so that they stay the same under every later release."""
        document = super().to_document() | {"keys": {name: self._key(name) for name in _KEYS}}
        return document | {"checksum": digest_of(document)}

    @classmethod
    def from_document(cls, document: Json) -> LockFile:
        """The stored keys are used only if nothing in the file was edited or redacted since."""
        lock = super().from_document(document)
        written = {name: value for name, value in document.items() if name != "checksum"}
        if document.get("checksum") == digest_of(written):
            lock._stored_keys.update(document["keys"])
        return lock

    def model_copy(
        self, *, update: Mapping[str, Any] | None = None, deep: bool = False
    ) -> LockFile:
        """Copies only the fields. Pydantic would also copy the stored keys and the cached site."""
        fields = dict(copy.deepcopy(self) if deep else self)
        return LockFile(
            **{name: fields[name] for name in LockFile.model_fields} | dict(update or {})
        )

    @cached_property
    def _stored_keys(self) -> dict[str, str]:
        return {}

    def _key(self, name: str) -> str:
        return self._stored_keys.get(name) or _KEYS[name](self)

    @cached_property
    def site(self) -> Site:
        return Site.model_validate(self.manifest)

    @property
    def stock_version(self) -> str | None:
        """The version of the prebuilt torch that a backend build uses."""
        foreign = self.foreign_torch
        return foreign.version if foreign else self.run_packages.version_of("torch")

    @property
    def compiles_source(self) -> bool:
        return self.site.build.is_full or self.backend != "buildkit"

    @property
    def has_second_wheel(self) -> bool:
        """Whether the backend, or the guard, is compiled on top of a torch from the source."""
        return self.site.build.is_full and self.backend is not None

    @property
    def is_mutable(self) -> bool:
        return self.site.build.install == "develop" or self.foreign_torch is not None

    @property
    def tree_key(self) -> str:
        return self._key("tree")

    @property
    def toolchain_key(self) -> str:
        return self._key("toolchain")

    @property
    def compile_key(self) -> str:
        return self._key("compile")

    @property
    def backend_key(self) -> str:
        return self._key("backend")

    @property
    def build_key(self) -> str:
        return self._key("build")
