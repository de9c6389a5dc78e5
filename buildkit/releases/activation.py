"""A build's run-time environment, as variables for a child or as lines for a shell."""

from __future__ import annotations

import shlex
from pathlib import Path

from buildkit.machine.environment import SYSTEM_PATH, Environment, pass_through
from buildkit.machine.modules import FIND_MODULE_COMMAND, cray_library_path
from buildkit.releases.venv_constraints import CONSTRAINTS
from buildkit.site.model import Launch
from buildkit.store.builds import Build
from buildkit.toolchain.build_variables import SEARCH_PATHS, overlay, run_time_paths
from buildkit.toolchain.host_probe import Toolchain

#: Names the activated build, also after another environment has replaced VIRTUAL_ENV.
BUILD_VARIABLE = "BUILDKIT_BUILD"


def command_folder(build: Build) -> Path:
    """Holds the site's `buildkit`. It goes last on PATH, so that a user's own comes first."""
    return build.prefix.parent.with_name("bin")


def own_variables(toolchain: Toolchain, launch: Launch, prefix: Path | None) -> dict[str, str]:
    """The variables that a build sets on top of those from the site's modules."""
    variables = overlay(run_time_paths(toolchain), launch.env)
    if prefix:
        variables = overlay(variables, {"PATH": str(prefix / "bin"), "VIRTUAL_ENV": str(prefix)})
    return variables


def run_time_variables(own: dict[str, str], environment: Environment) -> dict[str, str]:
    """The whole environment for a program: `own`, the modules', and the pass-through variables."""
    base = {"PATH": SYSTEM_PATH, **environment.from_modules, **pass_through(environment.environ)}
    return overlay(base, own)


def untraced(commands: str) -> str:
    """Turns `set -x` off for these shell commands, because it would print their secrets."""
    restore = "case $buildkit_options in *x*) set -x;; esac; unset buildkit_options"
    return f"buildkit_options=$-; set +x\n{commands}\n{restore}"


def activation_script(build: Build, launch: Launch, venv: Path | None = None) -> str:
    """POSIX shell, to be sourced or evaluated. `venv` is the user's own, on top of the build."""
    lock = build.record.lock
    lines = [f"# Activates build {build.id} of {' '.join(lock.site_name.split())}."]
    if lock.site.modules:
        lines.append(FIND_MODULE_COMMAND.rstrip())
        lines.append("buildkit_mpi_home=${MPI_HOME:-}")
        commands = (f"module {shlex.join(shlex.split(command))}" for command in lock.site.modules)
        lines.append(untraced("\n".join(commands)))  # A module may set a secret.
        # A module for the site's own MPI must not replace the MPI_HOME that this build came from.
        is_ours = f'[ "$buildkit_mpi_home" -ef {shlex.quote(lock.toolchain.mpi.home)} ]'
        lines.append(f'if {is_ours}; then export MPI_HOME="$buildkit_mpi_home"; fi')
        lines.append("unset buildkit_mpi_home")
    own = own_variables(lock.toolchain, launch, venv or build.prefix)
    for name, value in overlay(cray_library_path(lock.variables), own).items():
        inherited = f'"${{{name}:+:${name}}}"' if name in SEARCH_PATHS else ""
        lines.append(f"export {name}={shlex.quote(value)}{inherited}")
    lines.append(f'export PATH="$PATH":{shlex.quote(str(command_folder(build)))}')
    lines.append(f"export {BUILD_VARIABLE}={shlex.quote(str(build.prefix))}")
    if venv:  # uv does not read the venv's pip.conf.
        lines.append(f"export UV_CONSTRAINT={shlex.quote((venv / CONSTRAINTS).as_uri())}")
    return "\n".join([*lines, "unset PYTHONHOME", ""])
