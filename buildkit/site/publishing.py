"""The manifest's `permissions` and `module`."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import model_validator

from buildkit.site.section import Section
from buildkit.site.values import AnyCase, matching

Readers = Literal["world", "group", "user"]
_ModuleName = Annotated[
    str, matching(r"[A-Za-z0-9][A-Za-z0-9_.+-]*", "letters, digits and _ . + -")
]


class Permissions(Section):
    read: Annotated[Readers, AnyCase] = "group"
    """Who can read the releases and modulefiles, whatever the umask."""
    group: str | None = None
    """The Unix group that they belong to, by name or number. Default: that of the site's folder."""

    @model_validator(mode="after")
    def _group_can_read(self) -> Permissions:
        if self.group and self.read == "user":
            raise ValueError("`group` has no effect with `read: user`; remove one of them")
        return self


class Module(Section):
    name: _ModuleName = "pytorch-mpi"
    """The name to give `module load`."""
    help: str = ""
    """Your own text for `module help`, such as where to get support. Shown as it is written."""
