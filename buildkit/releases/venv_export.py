"""One file that describes a user's environment and its build, and installing from it."""

from __future__ import annotations

import json
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from pydantic import field_validator

from buildkit.errors import CommandError, InputError, SourceError
from buildkit.files import check_replaceable, printable
from buildkit.formats import DamagedFileError, Stored
from buildkit.payload.redactor import Redactor
from buildkit.payload.secret_patterns import REMOVED
from buildkit.process import Runner
from buildkit.releases.venv_constraints import own_packages
from buildkit.store.builds import Build, Builds, Record


class ExportedVenv(Stored):
    FORMAT = "buildkit-environment"

    #: Where the build was.
    prefix: str
    #: What the user added, as pip's requirements.
    packages: list[str]
    #: The build's record.json, from which it can be made again.
    record: dict[str, Any]

    @field_validator("packages")
    @classmethod
    def _are_no_options(cls, packages: list[str]) -> list[str]:
        return [str(Requirement(package)) for package in packages]

    @classmethod
    def read(cls, file: Path) -> ExportedVenv:
        fix = "Give --restore a file from `buildkit env --export`."
        try:
            exported = cls.load(file)
            _ = exported.build_record.lock.site
        except (DamagedFileError, ValueError, KeyError, OSError, RecursionError) as error:
            reason = "is not a complete exported environment" if file.exists() else "does not exist"
            reason = "cannot be read" if isinstance(error, PermissionError) else reason
            raise InputError(f"{file} {reason}.", fix=fix) from error
        return exported

    @property
    def build_record(self) -> Record:
        return Record.from_document(self.record)

    @property
    def local_packages(self) -> list[str]:
        return [package for package in self.packages if "file://" in package]

    def build_among(self, builds: Builds) -> Build | None:
        """A proved build of the same inputs."""
        key = self.build_record.build_key
        same = (build for build in builds.recorded() if build.record.build_key == key)
        return next((b for b in same if b.is_current or builds.state(b) == "proved"), None)

    def install(self, venv: Path, runner: Runner) -> None:
        if not self.packages:
            return
        command = [str(venv / "bin/python"), "-m", "pip", "install", "--no-deps", "--no-input"]
        try:
            runner.run([*command, *self.packages], timeout=3600)
        except CommandError as error:
            last_lines = map(printable, error.output.strip().splitlines()[-5:])
            raise SourceError(
                "\n".join(["pip could not install the packages:", *last_lines]),
                fix="Run this on a host where pip can reach the package index, or remove the "
                "failing package from the list `packages` in the exported file.",
            ) from error


def export_venv(venv: Path, build: Build, file: Path) -> ExportedVenv:
    check_replaceable(file, ExportedVenv.FORMAT.encode(), "--export")
    packages = [_requirement(name, one) for name, one in sorted(own_packages(venv).items())]
    exported = ExportedVenv(
        prefix=str(build.prefix), packages=packages, record=build.record.to_document()
    )
    exported.save(file)
    return exported


def _requirement(name: str, package: Distribution) -> str:
    """A package that did not come from an index is named by its address, without a password."""
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        return f"{name}=={package.version}"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    hashes = origin.get("archive_info", {}).get("hashes", {})
    parts = {"sha256": hashes.get("sha256"), "subdirectory": origin.get("subdirectory")}
    fragment = "&".join(f"{key}={value}" for key, value in parts.items() if value)
    url = Redactor().text(url).replace(f"://{REMOVED}@", "://")
    return f"{name} @ {url}{'#' * bool(fragment)}{fragment}"
