"""The shipped recipes for extras, and how they combine with a site's settings and its PyTorch."""

from __future__ import annotations

import importlib.metadata
import re
from collections.abc import Mapping
from dataclasses import dataclass

import yaml
from packaging.utils import canonicalize_name
from packaging.version import Version

from buildkit.errors import SourceError
from buildkit.formats import Frozen
from buildkit.lock.lockfile import LockFile
from buildkit.releases.venv_constraints import torchvision_for
from buildkit.site.extras import RECIPES, Extra
from buildkit.site.source import Source
from buildkit.source.project import Project

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class ExtraRecipe(Frozen):
    """An extra's default settings. `{name}` is a build variable or a value from PyTorch."""

    #: Placeholder names, each with the file in PyTorch's tree that holds its value.
    from_tree: dict[str, str] = {}
    version: str | None = None
    source: dict[str, str] = {}
    #: Where setup.py may be. The first that has one is used.
    folders: list[str] = ["."]
    #: The names that this extra may have among a stock torch's dependencies.
    stock_names: list[str] = []
    #: What its compile downloads, keyed by the variable that can point to a local copy instead.
    downloads: dict[str, str] = {}
    needs_torch: bool = True
    supports: str = ""
    requires: list[str] = []
    dependencies: list[str] = []
    #: A variable is left out if its value has a placeholder that the site does not define.
    env: dict[str, str] = {}
    #: Further variables for one GPU vendor, under that vendor's name.
    cuda: dict[str, str] = {}
    rocm: dict[str, str] = {}


@dataclass(frozen=True)
class TargetTorch:
    """The PyTorch that extras are for."""

    #: The version of each package that the build has without its extras, torch among them.
    packages: Mapping[str, str]
    vendor: str
    variables: Mapping[str, str]
    #: None with a stock wheel, whose release may differ from the source's.
    tree: Project | None

    @classmethod
    def of(cls, lock: LockFile, tree: Project) -> TargetTorch:
        foreign = lock.foreign_torch.paths if lock.foreign_torch else []
        found = [(d.name, d.version) for d in importlib.metadata.distributions(path=foreign[::-1])]
        found += [(package.name, package.version) for package in lock.run_packages.packages]
        packages = {str(canonicalize_name(name)): version for name, version in found if name}
        packages["torch"] = lock.stock_version or lock.release
        vendor = lock.site.gpu.vendor
        return cls(packages, vendor, lock.variables, None if lock.stock_version else tree)

    @property
    def release(self) -> str:
        return Version(self.packages["torch"]).base_version


def read_recipe(name: str) -> ExtraRecipe:
    """Returns an empty recipe for a package that has no shipped one."""
    file = RECIPES / f"{name}.yaml"
    text = file.read_text(encoding="utf-8") if file.is_file() else "{}"
    return ExtraRecipe.model_validate(yaml.load(text, yaml.BaseLoader))


def choose_origin(
    name: str, extra: Extra, recipe: ExtraRecipe, torch: TargetTorch
) -> Source | str | None:
    """Returns a source, a version to take from pip's index, or None for the index's newest."""
    if extra.source:
        return extra.source
    if extra.version and (extra.prebuilt or not recipe.source):
        return extra.version
    facts = {"torchvision_version": torchvision_for(torch.release)}
    if extra.version:  # A version in the manifest overrides the commit that PyTorch pins.
        return Source.model_validate({**recipe.source, "ref": f"v{extra.version}"})
    for fact, path in recipe.from_tree.items():
        facts[fact] = ((torch.tree and torch.tree.read(path)) or "").strip()
        if not re.fullmatch(r"\w[\w.+-]*", facts[fact]):
            raise SourceError(
                f"PyTorch's source does not name a version of {name} in {path}."
                if torch.tree
                else f"This prebuilt torch does not say which version of {name} it needs.",
                fix=f"Set extras.{name}.version, or leave {name} out.",
            )
    version = recipe.version and recipe.version.format_map(facts)
    if extra.prebuilt or not recipe.source:
        return version
    facts["version"] = version or ""
    return Source.model_validate({k: v.format_map(facts) for k, v in recipe.source.items()})


def compile_variables(extra: Extra, recipe: ExtraRecipe, torch: TargetTorch) -> dict[str, str]:
    """Fills in the recipe's variables, then overrides them with the manifest's literal ones."""
    offered = recipe.env | getattr(recipe, torch.vendor, {})
    filled = {
        name: value.format_map(torch.variables)
        for name, value in offered.items()
        if set(_PLACEHOLDER.findall(value)) <= torch.variables.keys()
    }
    return filled | extra.env
