"""Reads a PyTorch tree's release, build system and requirements from its files."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from buildkit.errors import SourceError
from buildkit.lock.lockfile import PackageSet

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Project:
    #: Returns a file's text by its path in the tree, or None.
    read: Callable[[str], str | None]

    @classmethod
    def in_folder(cls, root: Path) -> Project:
        def read(name: str) -> str | None:
            return (root / name).read_text(errors="replace") if (root / name).is_file() else None

        return cls(read)

    @property
    def release(self) -> str:
        """`2.8.0a0` counts as 2.8.0: a release branch keeps the suffix."""
        try:
            return Version((self.read("version.txt") or "").strip()).base_version
        except InvalidVersion:
            raise SourceError(
                "The source has no version.txt with a version in it.",
                fix="Point `source` at the top of a PyTorch tree.",
            ) from None

    @property
    def uses_scikit_build(self) -> bool:
        return "scikit_build_core" in self._table("build-system").get("build-backend", "")

    @property
    def _compiles_nnpack(self) -> bool:
        """Debian's source lists submodules that it lacks."""
        is_listed = "third_party/NNPACK" in (self.read(".gitmodules") or "")
        return is_listed and self.read("debian/control") is None

    def declared_build_requirements(self) -> list[str]:
        return _valid(self._table("build-system").get("requires", []))

    def build_requirements(self) -> list[str]:
        listed = [*self.declared_build_requirements(), *self._file("-build")]
        listed = listed or self._file("")
        if self._compiles_nnpack and "six" not in names_of(listed):
            listed.append("six")  # NNPACK's configure would download it.
        if self.uses_scikit_build:
            # With isolation the backend would ask for the last two itself.
            return _valid([*listed, "build", "cmake", "ninja"])
        # Older trees leave CMake unbounded, and fail with CMake 4.
        is_old = Version(self.release) < Version("2.8") and "cmake" in names_of(listed)
        return _valid([*listed, "setuptools", "wheel", *(["cmake<4"] if is_old else [])])

    def static_requirements(self) -> list[str] | None:
        """The requirements that pyproject.toml lists. None if the build backend computes them."""
        table = self._table("project")
        is_static = "dependencies" in table and "dependencies" not in table.get("dynamic", [])
        return _valid(table["dependencies"]) if is_static else None

    def run_requirements(self) -> list[str]:
        """The run-time requirements, as far as they can be read without running the tree's code."""
        declared = self.static_requirements()
        declared = self._install_requires() if declared is None else declared
        if declared is not None:
            return _valid(declared)
        # Unless the build reads requirements.txt, that file lists the developers' tools.
        scripts = "".join(self.read(name) or "" for name in ("setup.py", "setup.cfg"))
        dynamic = self._table("tool").get("setuptools", {}).get("dynamic", {})
        return _valid(self._file("")) if "requirements.txt" in f"{scripts}{dynamic}" else []

    def wheel_requirements(self, build_packages: PackageSet) -> list[str]:
        """What the wheel will require when it is built with those packages."""
        return self.run_requirements()

    def pin_packages(
        self, further: Sequence[str], resolve: Callable[[Sequence[str], Sequence[str]], PackageSet]
    ) -> tuple[PackageSet, PackageSet]:
        """The packages for the compile, including `further` ones, and those for running."""
        build = resolve([*self.build_requirements(), *further], ())
        # The NumPy that torch is compiled against is the one that it is sure to work with.
        numpy = [f"numpy=={version}"] if (version := build.version_of("numpy")) else []
        return build, resolve([*self.wheel_requirements(build), *numpy, "pip"], ())

    def _table(self, name: str) -> dict[str, Any]:
        try:
            return dict(tomllib.loads(self.read("pyproject.toml") or "").get(name, {}))
        except tomllib.TOMLDecodeError as error:
            raise SourceError(
                f"The source's pyproject.toml is not valid: {error}", fix="Correct it."
            ) from error

    def _file(self, suffix: str) -> list[str]:
        text = self.read(f"requirements{suffix}.txt") or ""
        lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()]
        return [line for line in lines if line]

    def _install_requires(self) -> list[str] | None:
        try:
            nodes = list(ast.walk(ast.parse(self.read("setup.py") or "")))
        except SyntaxError:
            return None
        for node in nodes:
            match node:
                case (
                    ast.Assign(targets=[ast.Name("install_requires")], value=ast.List(items))
                    | ast.keyword(arg="install_requires", value=ast.List(items))
                ):
                    return [str(item.value) for item in items if isinstance(item, ast.Constant)]
        return None


def _valid(lines: Iterable[str]) -> list[str]:
    """Keeps only requirements, so that a pip option in the tree's files has no effect."""
    found = []
    for line in lines:
        try:
            found.append(str(Requirement(line)))
        except InvalidRequirement:
            continue
    return list(dict.fromkeys(found))


def names_of(requirements: Iterable[str]) -> set[str]:
    return {canonicalize_name(Requirement(line).name) for line in _valid(requirements)}
