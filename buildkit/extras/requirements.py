"""What an extra needs from pip, without letting pip bring another torch."""

import email
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import SourceError
from buildkit.files import replacing
from buildkit.lock.lockfile import PackageSet
from buildkit.source.project import Project

#: Pins requirements, given further options for pip.
Resolve = Callable[[Sequence[str], Sequence[str]], PackageSet]
#: A placeholder for the version of an extra that has to be compiled to report it.
UNKNOWN_VERSION = "0"


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def declared_dependencies(project: Project) -> list[str]:
    """A release from an index lists them in PKG-INFO, however its setup.py works them out."""
    listed = email.message_from_string(project.read("PKG-INFO") or "").get_all("Requires-Dist")
    if listed is None:
        return project.run_requirements()
    return [line for line in listed if "extra ==" not in str(Requirement(line).marker)]


def resolve_missing(
    requirements: Iterable[str], provided: Mapping[str, str], resolve: Resolve, cache: Path
) -> PackageSet:
    """Pins the requirements, except the packages in `provided`, which the build already has."""
    wanted = []
    for line in dict.fromkeys(requirements):
        requirement, version = Requirement(line), provided.get(name_of(line))
        if version is None:
            wanted.append(line)
        elif not (
            requirement.marker
            or version == UNKNOWN_VERSION
            or requirement.specifier.contains(version, prereleases=True)
        ):
            raise SourceError(
                f"It needs {line}, and the build has {requirement.name} {version}.",
                fix="Choose a version or source of it that suits this build.",
            )
    folder = cache / "packages" / "stand-ins"
    wheels = (
        [_placeholder_wheel(folder, *pair) for pair in sorted(provided.items())] if wanted else []
    )
    # Relative paths keep the request the same in every workspace.
    pins = resolve([*wanted, *(f"../{folder.name}/{wheel.name}" for wheel in wheels)], ())
    new = [package for package in pins.packages if package.name not in provided]
    return pins.model_copy(update={"packages": new})


def _placeholder_wheel(folder: Path, name: str, version: str) -> Path:
    """An empty wheel that makes pip treat the package as provided. It is never installed."""
    stem = f"{name.replace('-', '_')}-{version}"
    wheel = folder / f"{stem}-py3-none-any.whl"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    if not zipfile.is_zipfile(wheel):
        with replacing(wheel) as part, zipfile.ZipFile(part, "w") as archive:
            for file, text in files.items():
                archive.writestr(zipfile.ZipInfo(f"{stem}.dist-info/{file}"), text)
    return wheel
