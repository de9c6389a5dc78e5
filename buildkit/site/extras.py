"""The manifest's `extras`: further packages, built against the site's MPI and torch."""

from __future__ import annotations

import difflib
import re
from pathlib import Path, PurePosixPath
from typing import Annotated

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, field_validator, model_validator

from buildkit.site.document import Document, Text
from buildkit.site.section import Section
from buildkit.site.source import Source
from buildkit.site.values import Many, PathText, PipRequirement, Series, VariableName
from buildkit.site.variables import UNEXPANDED

RECIPES = Path(__file__).with_name("recipes")


class Extra(Section):
    source: Source | None = None
    """Where its source is, with the keys of `source`. Default: the shipped recipe's, else pip's
    index."""
    version: str | None = None
    """The release to take. Default: the one that goes with this PyTorch, else the newest."""
    prebuilt: bool = False
    """Take the index's wheel, and compile nothing. For one that links neither torch nor the MPI."""
    folder: str | None = None
    """The folder of the source that holds `pyproject.toml` or `setup.py`. Default: the top."""
    patches: Many[Series] = ()
    """Patch files, or folders of them, by path."""
    env: dict[VariableName, str] = {}
    """Variables for its compile, on top of PyTorch's and the recipe's."""
    requires: Many[PipRequirement] = ()
    """Python packages for its compile, beyond those in its `pyproject.toml`."""
    dependencies: Many[PipRequirement] = ()
    """Python packages that it needs when it runs, beyond those that its source declares."""
    needs_torch: bool | None = None
    """`false` compiles it without torch, so that its wheel outlasts changes to PyTorch."""
    supports: str | None = None
    """The PyTorch releases that it works with, such as `>=2.4,<2.9`. Others are refused."""
    check: PathText | None = None
    """A Python script that uses it, for two ranks of the proof. Default: the recipe's, else an
    import."""

    @field_validator("version")
    @classmethod
    def _is_a_version(cls, text: str) -> str:
        try:
            return text if UNEXPANDED.search(text) else str(Version(text))
        except InvalidVersion:
            raise ValueError(f"`{text}` is not a version; write one such as 4.1.0") from None

    @field_validator("supports")
    @classmethod
    def _is_a_range(cls, text: str) -> str:
        try:
            return str(SpecifierSet(text))
        except InvalidSpecifier:
            raise ValueError(f"`{text}` is not a range; write one such as >=2.4,<2.9") from None

    @field_validator("folder")
    @classmethod
    def _stays_inside(cls, text: str) -> str:
        if text.startswith("/") or ".." in PurePosixPath(text).parts:
            raise ValueError(f"`{text}` is outside the source; write a folder such as python")
        return str(PurePosixPath(text))

    @model_validator(mode="after")
    def _has_one_origin(self) -> Extra:
        if self.source and self.version:
            raise ValueError("source and version both say what to build; keep one of them")
        for key in ("source", "folder", "patches", "env", "requires") if self.prebuilt else ():
            if getattr(self, key):
                raise ValueError(
                    f"{key} has no effect with prebuilt, which compiles nothing; remove one of them"
                )
        return self


def _package_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,98}[A-Za-z0-9])?", text, re.ASCII):
        raise ValueError(f"`{text}` is not a package name; write it as pip does")
    if canonicalize_name(text) == "torch":
        raise ValueError("torch is the build itself; remove it")
    return canonicalize_name(text)


def _are_defined(extras: dict[str, Extra]) -> dict[str, Extra]:
    """Refuses an unknown name, because a misspelt one could run a stranger's setup.py."""
    shipped = sorted(recipe.stem for recipe in RECIPES.glob("*.yaml"))
    for name, extra in extras.items():
        if name not in shipped and not (extra.source or extra.version):
            close = difflib.get_close_matches(name, shipped, n=1)
            guess = f"did you mean {close[0]}?" if close else f"there are {', '.join(shipped)}"
            raise ValueError(
                f"`{name}` has no shipped recipe ({guess}); for a package of your own, give it a "
                "source or a version"
            )
    return extras


Extras = Annotated[
    dict[Annotated[str, AfterValidator(_package_name)], Extra], AfterValidator(_are_defined)
]


def align_extras(base: Document, over: Document) -> tuple[Document, Document]:
    """Turns `extras` into a mapping in both documents, so that they can be merged.

    A list says which extras there are, and each keeps its inherited settings. In a mapping, a name
    with no value removes an inherited extra, and otherwise asks for it.
    """
    key = next((key for key in over if key == "extras"), None)
    if key is None or (written := over[key]) is None:
        return base, over
    inherited = found if isinstance(found := base.get(key), dict) else {}
    named: Document = {}
    for item in written if isinstance(written, list) else [written]:
        if isinstance(item, Text):
            named |= {Text(name, item.origin): {} for name in re.findall(r"[^\s,]+", item)}
        elif isinstance(item, dict):
            named |= {n: {} if v is None and n not in inherited else v for n, v in item.items()}
        elif item:
            return base, over  # For the model to refuse.
    if not isinstance(written, dict):
        base = {**base, key: {name: value for name, value in inherited.items() if name in named}}
    return base, {**over, key: named}
