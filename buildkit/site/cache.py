"""The manifest's `cache`. None of its settings affects the wheel."""

from __future__ import annotations

from typing import Annotated, Literal

from buildkit.site.section import Section
from buildkit.site.values import AnyCase, PathText, VariableName


class Cache(Section):
    wheels: PathText | None = None
    """A folder of finished wheels that a group shares. Whoever can write there is trusted."""
    compiler: Annotated[Literal["auto", "ccache", "sccache", "none"], AnyCase] = "auto"
    """`auto` takes ccache, or sccache if an `SCCACHE_` variable is set or ccache is missing."""
    env: dict[VariableName, str] = {}
    """Settings for ccache or sccache, such as `CCACHE_REMOTE_STORAGE`. Exported variables
    override them."""
    trees: PathText | None = None
    """A folder on the compiling node's own disk, to compile in. Default: the workspace."""
