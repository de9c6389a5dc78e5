"""Which build, and which of the user's environments, a program runs in."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from buildkit.errors import InputError
from buildkit.files import is_inside
from buildkit.machine.environment import Environment
from buildkit.releases.user_venvs import base_build_of, missing_build_error
from buildkit.site.layout import Layout
from buildkit.store.builds import Build, Builds


@dataclass(frozen=True)
class Selection:
    build: Build
    origin: Literal["named", "active", "current"] = "current"
    #: The user's own environment on top of the build, from `env --venv`.
    venv: Path | None = None

    @property
    def is_explicit(self) -> bool:
        return self.origin != "current"

    @property
    def prefix(self) -> Path:
        """The folder whose `bin/python` runs."""
        return self.venv or self.build.prefix

    def __str__(self) -> str:
        if self.venv:
            return f"the active environment {self.venv}, on build {self.build.id}"
        return f"{'' if self.origin == 'named' else f'the {self.origin} '}build {self.build.id}"


def select_build(
    layout: Layout, environ: Mapping[str, str], build_id: str | None
) -> Selection | None:
    """--build, else what is active, else `current`. None if there is none of them.

    Activation sets VIRTUAL_ENV, whether it comes from `env`, `activate.sh` or the modulefile.
    """
    builds = Builds(layout)
    named = builds.get(build_id) if build_id else None
    folder = Path(environ["VIRTUAL_ENV"]) if environ.get("VIRTUAL_ENV") else None
    if folder and (base := base_build_of(folder)):
        build = _of_this_site(base, folder, layout)
        if named and named != build:
            raise InputError(
                f"--build names {named.id}, but the active environment {folder} was made on build "
                f"{build.id}. Its packages would be missing under the other build.",
                fix="Leave out --build, or leave the environment with `unset VIRTUAL_ENV`.",
            )
        return Selection(build, "active", folder)
    if named:
        return Selection(named, "named")
    if folder and Build(folder).is_recorded:
        return Selection(_of_this_site(Build(folder), folder, layout), "active")
    current = builds.current()
    return Selection(current) if current else None


def _of_this_site(build: Build, active: Path, layout: Layout) -> Build:
    if not build.is_recorded:
        raise missing_build_error(active, build)
    if build.prefix.resolve().parent != layout.builds.resolve():
        raise InputError(
            f"The active environment {active} belongs to the site {build.record.lock.site_name} "
            f"({build.prefix.parent}), and not to {layout.site} ({layout.builds}).",
            fix="Leave out --site and $BUILDKIT_SITE, or leave the environment with "
            "`unset VIRTUAL_ENV`.",
        )
    return Builds(layout).get(build.prefix.resolve().name)


def refuse_other_environment(selection: Selection, environment: Environment) -> None:
    """Raises if `current` would run in place of a venv or conda environment that is active."""
    environ = environment.environ
    is_conda_base = environ.get("CONDA_DEFAULT_ENV", "base") == "base"  # Every login has it.
    name = "VIRTUAL_ENV" if environ.get("VIRTUAL_ENV") or is_conda_base else "CONDA_PREFIX"
    active = environ.get(name)
    if selection.is_explicit or not active or active == environment.from_modules.get(name):
        return
    toolchain = selection.build.record.lock.toolchain
    # An environment may be active only to provide this tool, or the build's Python or MPI.
    provided = (sys.prefix, Path(toolchain.python.executable).parent, toolchain.mpi.home)
    if not any(is_inside(path, active) for path in provided):
        raise InputError(
            f"The active environment {active} is not on a build of this site, so the program would "
            "run without the packages in it.",
            fix='Create an environment on the build with eval "$(buildkit env --venv ~/my-env)", '
            "and install your packages there. To run without them, deactivate the environment or "
            f"add --build {selection.build.id}.",
        )
