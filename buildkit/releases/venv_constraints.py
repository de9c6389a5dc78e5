"""What makes pip and uv leave the build's torch alone, in a user's environment on top of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from buildkit.files import remove, write_atomically
from buildkit.gpu.official_builds import PYTORCH_INDEX
from buildkit.store.builds import Build
from buildkit.store.wheel_install import site_packages

CONSTRAINTS = "constraints.txt"
_INSTALLER = "buildkit\n"
_ASK_FOR_EXTRA = "Ask the site's owner to add torchvision to `extras` in the manifest"


def torchvision_for(torch: str) -> str:
    """torch 2.6.0 goes with torchvision 0.21.0, and so on for every release since 2.1."""
    return f"0.{Version(torch).minor + 15}.{Version(torch).micro}"


def packages_in(venv: Path) -> dict[str, Distribution]:
    found = distributions(path=[str(site_packages(venv))])
    return {canonicalize_name(one.name): one for one in found if one.metadata["Name"]}


def own_packages(venv: Path) -> dict[str, Distribution]:
    """Those that the user installed."""
    return {n: one for n, one in packages_in(venv).items() if not _is_placeholder(one)}


def requirements_of(package: Distribution) -> Iterator[Requirement]:
    """Those that apply here without any extra, by their canonical names."""
    for line in package.requires or ():
        with contextlib.suppress(InvalidRequirement):
            if not (need := Requirement(line)).marker or need.marker.evaluate({"extra": ""}):
                need.name = canonicalize_name(need.name)
                yield need


def _is_placeholder(package: Distribution) -> bool:
    return package.read_text("INSTALLER") == _INSTALLER


def compiled_versions(build: Build) -> dict[str, str]:
    """torch and the extras, by name. A wheel from an index must not replace them."""
    names = ["torch", *(canonicalize_name(extra.name) for extra in build.record.lock.extras)]
    installed = packages_in(build.prefix)
    versions = {name: installed[name].version for name in names if name in installed}
    return {"torch": build.record.torch_version} | versions


def write_constraints(venv: Path, build: Build) -> None:
    """payload/buildkit_guard.py shows a line's comment when that line makes pip refuse."""
    versions, lock = compiled_versions(build), build.record.lock
    torch, variant = versions["torch"], Version(versions["torch"]).local
    lines = [
        f"torch==={torch}  # This environment has torch {torch}, with MPI, from build {build.id}, "
        "and your package needs another torch. Choose a version of it that accepts this one."
    ]
    misfit = "The torchvision on PyPI is compiled for another torch, and would not load."
    if vision := versions.get("torchvision"):
        lines.append(f"torchvision==={vision}  # {misfit} Use the build's torchvision {vision}.")
    elif lock.site.build.is_full:
        lines.append(f"torchvision===0+ask.for.it.in.extras  # {misfit} {_ASK_FOR_EXTRA}.")
    elif variant and not lock.foreign_torch:  # A torch without a variant is PyPI's own.
        fitting = f"{torchvision_for(torch)}+{variant}"
        lines.append(
            f"torchvision==={fitting}  # {misfit} {_ASK_FOR_EXTRA}, or install PyTorch's own: "
            f"pip install torchvision=={fitting} --extra-index-url {PYTORCH_INDEX}/{variant}"
        )
    write_atomically(venv / CONSTRAINTS, "\n".join([*lines, ""]))


def write_placeholders(venv: Path, build: Build) -> None:
    """Lists the build's torch and extras as installed, since uv does not follow .pth files.

    They name no requirements, or uv would download the build's CUDA libraries again.
    """
    packages, own = site_packages(venv), own_packages(venv)
    wanted = {
        packages / f"{name.replace('-', '_')}-{version}.dist-info": (name, version)
        for name, version in compiled_versions(build).items()
        if name not in own
    }
    for folder in packages.glob("*.dist-info"):
        if folder not in wanted and _is_placeholder(Distribution.at(folder)):
            remove(folder)
    for folder, (name, version) in wanted.items():
        if (folder / "RECORD").exists():
            continue
        real = packages_in(build.prefix).get(name)
        texts = {
            "INSTALLER": _INSTALLER,
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "entry_points.txt": (real and real.read_text("entry_points.txt")) or "",
        }
        texts["RECORD"] = "".join(f"{folder.name}/{file},,\n" for file in (*texts, "RECORD"))
        for file, text in texts.items():
            write_atomically(folder / file, text)
