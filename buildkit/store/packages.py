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
from buildkit.lock.lockfile import Package, PackageSet
from buildkit.machine.credentials import pip_logins, without_logins
from buildkit.machine.tools import Python
from buildkit.process import Runner
from buildkit.store.inventory import Inventory, is_complete
from buildkit.store.locks import exclusive
from buildkit.store.origins import read_origins, stamp
from buildkit.store.wheel_install import unpack_wheel

#: A smaller file can be written again within one tick of the clock, and is quick to hash anyway.
_LARGE_WHEEL_BYTES = 64 << 20


class Resolution(Stored):
    FORMAT = "buildkit-packages"

    pins: PackageSet
    #: The files and URLs that pip took, each with its stamp. None if they are not known.
    origins: dict[str, str | None] | None


class OfferedPins(PackageSet):
    """Pins from a colleague's shared wheel. They are used if this user's index has them."""


#: By device, inode, size and time. One run checks a wheel of a gigabyte at several steps.
_wheel_digests: dict[tuple[int, ...], str] = {}


def _wheel_digest(path: Path) -> str:
    status = path.stat()
    identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
    if status.st_size < _LARGE_WHEEL_BYTES or identity not in _wheel_digests:
        _wheel_digests[identity] = file_digest(path)
    return _wheel_digests[identity]


def describe_wheel(path: Path) -> Package:
    name, version, _, _ = parse_wheel_filename(path.name)
    return Package(name=name, version=str(version), file=path.name, sha256=_wheel_digest(path))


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
        return self.path(package).is_file() and _wheel_digest(self.path(package)) == package.sha256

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
        """The packages that this request resolved to before, if all their wheels are still here."""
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
        earlier: Sequence[PackageSet] = (),
        offline: bool = False,
        take_newest: bool = False,
        trial: bool = False,
    ) -> PackageSet:
        """The same requirements keep their versions, so a new release causes no rebuild.

        `earlier` holds the pins of recorded builds, which outlive a purged workspace. The newer
        versions that a `trial` takes `take_newest` do not replace any that were pinned before.
        """
        request = self.request(requirements, options)
        held = self.pinned(request) if offline or not take_newest else None
        if held and (offline or not self.may_be_replaced(request)):
            return held
        if offline and requirements:
            raise SourceError(
                "The Python packages are not in the workspace.",
                fix="Run `fetch` where there is a network.",
            )
        known = held or next((p for p in earlier if p.request == request and not take_newest), None)
        versions = (
            [f"{package.name}=={package.version}" for package in known.packages] if known else []
        )
        if held and any(self._replacements(request)):
            options = [*options, "--no-cache-dir"]  # pip's cache may still have the old file.
        try:
            packages, origins = self._download(requirements, options, versions)
        except CommandError:
            if not held and not isinstance(known, OfferedPins):
                raise
            self.runner.note("Trying again without the versions that were pinned before.")
            packages, origins = self._download(requirements, options, [])
        pins = PackageSet(request=request, packages=packages)
        file = self._resolution(request)
        was_pinned = file.exists() or any(old.request == request for old in earlier)
        if not (trial and take_newest and was_pinned):
            Resolution(pins=pins, origins=origins).save(file)
        return pins

    def may_be_replaced(self, request: str) -> bool:
        return any(answer is not False for answer in self._replacements(request))

    def _replacements(self, request: str) -> list[bool | None]:
        """For each origin that is in reach, whether it has changed. None if only pip can tell."""
        earlier = Resolution.load_if_intact(self._resolution(request))
        if not earlier or earlier.origins is None:
            return [None]
        stamps = ((stamp(origin), then) for origin, then in earlier.origins.items())
        return [now != then if now else None for now, then in stamps if now is not None]

    def _download(
        self, requirements: Sequence[str], options: Sequence[str], versions: list[str]
    ) -> tuple[list[Package], dict[str, str | None]]:
        """Returns the wheels, and the stamp of each origin."""
        if not requirements:
            return [], {}
        with scratch_beside(self.cache / "packages" / "download") as folder:
            folder.chmod(0o700)  # pip's log may hold a token.
            (folder / "versions.txt").write_text("\n".join(versions))
            command = [*pip(self.python.base), "wheel", "--no-input", "--prefer-binary"]
            command += ["--wheel-dir", folder, "-c", folder / "versions.txt", "--log", "pip.log"]
            arguments = [*options, *requirements]
            with pip_logins(arguments, self.runner.with_cwd(folder)) as (public, runner):
                runner.run([*command, *public], timeout=3600)
            log = (folder / "pip.log").read_text(errors="replace")
            taken = read_origins(log, folder.resolve(), requirements)
            origins = {origin: stamp(origin) for origin in taken}
            return [self.keep(wheel) for wheel in sorted(folder.glob("*.whl"))], origins

    def make_venv(self, folder: Path, packages: Iterable[Package]) -> None:
        self.runner.run([self.python.base, "-I", "-m", "venv", "--without-pip", folder])
        self.install(folder, list(packages))

    def install(self, venv: Path, packages: Sequence[Package], earlier: Path | None = None) -> None:
        """Installs exactly these wheels, without bytecode. It links to `earlier`'s equal files."""
        self.require(packages)
        for package in packages:
            self.runner.note(f"Installing {package.file}")
            unpack_wheel(self.path(package), venv, earlier=earlier)

    def require(self, packages: Sequence[Package]) -> None:
        if damaged := next((package for package in packages if not self.holds(package)), None):
            self.path(damaged).unlink(missing_ok=True)
            raise SourceError(
                f"The workspace's copy of {damaged.file} was damaged, and has been removed.",
                fix="Run the command again where there is a network.",
            )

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
    """The user's pip settings must not apply once the wheels are chosen."""
    env = {name: value for name, value in runner.env.items() if not name.startswith("PIP_")}
    return Runner(env | {"PIP_CONFIG_FILE": os.devnull}, runner.log, runner.cwd)
