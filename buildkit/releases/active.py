"""The build that a loaded module, an activation script or an active venv stands for."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path

from buildkit.releases.activation import BUILD_VARIABLE
from buildkit.releases.user_venvs import base_build_of
from buildkit.store.builds import Build


def active_build(environ: Mapping[str, str]) -> Build | None:
    """The build under a user's venv is returned even if it is gone."""
    for folder in filter(None, map(environ.get, ("VIRTUAL_ENV", BUILD_VARIABLE))):
        with contextlib.suppress(OSError):
            if base := base_build_of(Path(folder)):
                return base
            if (build := Build(Path(folder).resolve())).is_recorded:
                return build
    return None
