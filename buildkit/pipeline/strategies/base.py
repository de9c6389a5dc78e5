"""What differs between compiling all of PyTorch and compiling only its MPI backend."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from buildkit.compile.context import BuildContext
from buildkit.lock.lockfile import ForeignTorch, PackageSet
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.process import Runner
from buildkit.site.model import Site
from buildkit.source.project import Project
from buildkit.store.outside_files import OutsideFiles
from buildkit.store.packages import Wheelhouse
from buildkit.toolchain.host_probe import Toolchain


@dataclass(frozen=True)
class PackageContext:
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
    take_newest: bool = False


@dataclass(frozen=True)
class Packages:
    build: PackageSet
    run: PackageSet
    foreign_torch: ForeignTorch | None = None

    @property
    def stock_version(self) -> str | None:
        return self.foreign_torch.version if self.foreign_torch else self.run.version_of("torch")


class Strategy(abc.ABC):
    #: What `plan` says of the steps.
    configures: ClassVar[str]
    compiles: ClassVar[str]
    #: The methods named `shell_` and this give the steps' commands in `plan --script`.
    shell_configure: ClassVar[Sequence[str]] = ()

    @abc.abstractmethod
    def fetches(self, site: Site) -> str: ...

    @abc.abstractmethod
    def shell_packages(self, script: ScriptWriter) -> str:
        """The commands in `plan --script` that install what the compile needs."""

    @abc.abstractmethod
    def shell_hipify(self, site: Site) -> list[str]: ...

    @abc.abstractmethod
    def shell_compile(self, site: Site) -> list[str]:
        """It starts in the source's folder, and ends in the one above."""

    @abc.abstractmethod
    def shell_install(self, site: Site) -> list[str]: ...

    @abc.abstractmethod
    def pin_packages(self, ctx: PackageContext) -> Packages: ...

    @abc.abstractmethod
    def hipify(self, ctx: BuildContext, log: Path) -> None:
        """Translates the staging folder."""

    def is_configured(self, ctx: BuildContext) -> bool:
        return False

    @abc.abstractmethod
    def configure(self, ctx: BuildContext, log: Path) -> None: ...

    def lacks(self, ctx: BuildContext) -> list[str]:
        """The optional libraries that the configured tree goes without."""
        return []

    def runner(self, ctx: BuildContext, log: Path) -> Runner:
        """With the compile's variables, in the tree."""
        return ctx.compile_runner(log)

    @abc.abstractmethod
    def compile(
        self, ctx: BuildContext, log: Path, reporter: Reporter, output: Path
    ) -> OutsideFiles:
        """Leaves one wheel in `output`, or installs an editable tree. Returns what it read."""
