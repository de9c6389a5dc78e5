"""The manifest's `permissions` and `module`."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import field_validator, model_validator

from buildkit.site.section import Section
from buildkit.site.values import AnyCase
from buildkit.site.variables import UNEXPANDED

Readers = Literal["world", "group", "user"]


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
    name: str = "pytorch-mpi"
    """The name to give `module load`."""
    help: str = ""
    """Your own text for `module help`, such as where to get support. Shown as it is written."""

    @field_validator("name")
    @classmethod
    def _is_plain(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]*", UNEXPANDED.sub("x", name)):
            raise ValueError(f"`{name}` is not a module name; write letters, digits and _ . + -")
        return name
