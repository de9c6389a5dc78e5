"""Python packages: pinned once, kept as wheels, and installed without a network."""

from __future__ import annotations

import os
import sys
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from buildkit.errors import CommandError, SourceError
from buildkit.files import digest_of, file_digest, remove, scratch_beside
from buildkit.formats import Stored
from buildkit.machine.credentials import pip_logins, without_logins
from buildkit.machine.tools import Python
from buildkit.plan.lockfile import Package, PackageSet
from buildkit.process import Runner
from buildkit.store.installing import unpack_wheel
from buildkit.store.inventory import Inventory, is_complete
from buildkit.store.locks import exclusive


class Resolution(Stored):
    FORMAT = "buildkit-packages"

    pins: PackageSet


class OfferedPins(PackageSet):
    """A colleague's. They are taken if this user's index has them."""


def describe_wheel(path: Path) -> Package:
    name, version, _, _ = parse_wheel_filename(path.name)
    return Package(name=name, version=str(version), file=path.name, sha256=file_digest(path))


def pip(python: str | Path) -> list[str | Path]:
    """The tool's own pip, run by another Python, which then needs neither pip nor ensurepip."""
    return [sys.executable, "-I", "-m", "pip", "--python", python, "--disable-pip-version-check"]


@dataclass(frozen=True)
class Wheelhouse:
    cache: Path
    python: Python
    runner: Runner

    def path(self, package: Package) -> Path:
        return self.cache / "packages" / package.sha256[:16] / package.file

    def holds(self, package: Package) -> bool:
        return self.path(package).is_file() and file_digest(self.path(package)) == package.sha256

    def keep(self, wheel: Path) -> Package:
        """Moves a wheel into the store."""
        package = describe_wheel(wheel)
        self.path(package).parent.mkdir(parents=True, exist_ok=True)
        wheel.replace(self.path(package))
        return package

    def request(self, requirements: Sequence[str], options: Sequence[str] = ()) -> str:
        # The digest is stored, and a weak password could be guessed from it.
        requirements, options = without_logins(requirements), without_logins(options)
        return digest_of([sorted(requirements), options, self.python.abi, self.python.version])

    def pinned(self, request: str) -> PackageSet | None:
        """An earlier resolution, if all its wheels are still here."""
        earlier = Resolution.load_if_intact(self._resolution(request))
        # Hashing gigabytes would slow every run. This notices a purge, and `install` the rest.
        is_here = earlier and all(zipfile.is_zipfile(self.path(p)) for p in earlier.pins.packages)
        return earlier.pins if earlier and is_here else None

    def _resolution(self, request: str) -> Path:
        return self.cache / "packages" / f"{request[:16]}.json"

    def resolve(
        self,
        requirements: Sequence[str],
        *,
        options: Sequence[str] = (),
        earlier: Iterable[PackageSet] = (),
        offline: bool = False,
        afresh: bool = False,
    ) -> PackageSet:
        """The same requirements keep their versions, so a new release causes no rebuild.

        `earlier` holds the pins of recorded builds, which outlive a purged workspace.
        """
        request = self.request(requirements, options)
        if (offline or not afresh) and (pins := self.pinned(request)):
            return pins
        if offline and requirements:
            raise SourceError(
                "The Python packages are not in the workspace.",
                fix="Run `fetch` where there is a network.",
            )
        known = next((pins for pins in earlier if pins.request == request and not afresh), None)
        versions = (
            [f"{package.name}=={package.version}" for package in known.packages] if known else []
        )
        try:
            packages = self._download([*options, *requirements], versions) if requirements else []
        except CommandError:
            if not isinstance(known, OfferedPins):
                raise
            self.runner.note("Trying again without the versions of the shared wheels.")
            packages = self._download([*options, *requirements], [])
        pins = PackageSet(request=request, packages=packages)
        Resolution(pins=pins).save(self._resolution(request))
        return pins

    def _download(self, arguments: list[str], versions: list[str]) -> list[Package]:
        with scratch_beside(self.cache / "packages" / "download") as folder:
            (folder / "versions.txt").write_text("\n".join(versions))
            options: list[str | Path] = ["--wheel-dir", folder, "-c", folder / "versions.txt"]
            command = [*pip(self.python.base), "wheel", "--no-input", "--prefer-binary", *options]
            with pip_logins(arguments, self.runner.within(folder)) as (public, runner):
                runner.run([*command, *public], timeout=3600)
            return [self.keep(wheel) for wheel in sorted(folder.glob("*.whl"))]

    def make_venv(self, folder: Path, packages: Iterable[Package]) -> None:
        self.runner.run([self.python.base, "-I", "-m", "venv", "--without-pip", folder])
        self.install(folder, list(packages))

    def install(self, venv: Path, packages: Sequence[Package]) -> None:
        """Exactly these wheels, without bytecode."""
        if damaged := next((package for package in packages if not self.holds(package)), None):
            self.path(damaged).unlink(missing_ok=True)
            raise SourceError(
                f"The workspace's copy of {damaged.file} was damaged, and has been removed.",
                fix="Run the command again where there is a network.",
            )
        for package in packages:
            self.runner.note(f"Installing {package.file}")
            unpack_wheel(self.path(package), venv)

    def shared_venv(self, pins: PackageSet) -> Path:
        """An environment for compiling, made once for each set of packages."""
        key = digest_of([self.python.base, [package.sha256 for package in pins.packages]])[:16]
        venv, mark = self.cache / "venvs" / key, self.cache / "venvs" / f"{key}.json"
        with exclusive(venv):
            if not is_complete(mark, venv):
                remove(venv)
                self.make_venv(venv, pins.packages)
                Inventory.take(venv).save(mark)
        return venv


def without_pip_settings(runner: Runner) -> Runner:
    """Indexes, constraints and `user = true` have no say once the wheels are chosen."""
    env = {name: value for name, value in runner.env.items() if not name.startswith("PIP_")}
    return Runner(env | {"PIP_CONFIG_FILE": os.devnull}, runner.log, runner.cwd)
