"""What differs between compiling all of PyTorch and compiling only its MPI backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from buildkit.compile.context import BuildContext
from buildkit.lock.lockfile import ForeignTorch, PackageSet
from buildkit.pipeline.events import Reporter
from buildkit.site.model import Site
from buildkit.source.project import Project
from buildkit.store.outside_files import OutsideFiles
from buildkit.store.packages import Wheelhouse
from buildkit.toolchain.host_probe import Toolchain


@dataclass(frozen=True)
class Sourcing:
    """What a strategy chooses its Python packages from."""

    site: Site
    toolchain: Toolchain
    project: Project
    wheelhouse: Wheelhouse
    reporter: Reporter
    offline: bool
    #: Pins requirements, given further options for pip.
    resolve: Callable[[Sequence[str], Sequence[str]], PackageSet]
    #: Whether the newest packages are wanted in place of those pinned before.
    afresh: bool = False


@dataclass(frozen=True)
class Packages:
    build: PackageSet
    run: PackageSet
    foreign_torch: ForeignTorch | None = None
    payload: str | None = None


class Strategy(Protocol):
    @property
    def source_files(self) -> Sequence[str]:
        """The files that it needs from the source. None listed means all."""

    def pin_packages(self, sourcing: Sourcing) -> Packages: ...

    def hipify(self, ctx: BuildContext, log: Path) -> None:
        """Translates the staging folder."""

    def is_configured(self, ctx: BuildContext) -> bool: ...

    def configure(self, ctx: BuildContext, log: Path) -> None: ...

    def lacks(self, ctx: BuildContext) -> list[str]:
        """The optional libraries that the configured tree goes without."""

    def compile(
        self, ctx: BuildContext, log: Path, reporter: Reporter, output: Path
    ) -> OutsideFiles:
        """Leaves one wheel in `output`, or installs an editable tree. Returns what it read."""
