import os
from collections.abc import Sequence
from pathlib import Path

from buildkit.cli.command import command
from buildkit.cli.flags import absolute_path, open_reporter, open_site, site_in_use
from buildkit.errors import InputError


@command(
    build="The build's id. Default: the current one, or for a new --venv the active one.",
    venv="Create your own venv in this folder, on top of the build, and activate it.",
    move="Switch the venv to the current build, or to --build. It keeps its packages.",
    export="Save the venv's list of packages and its build's record in this file. Nothing is "
    "activated.",
    restore="Create --venv from a file that --export wrote. With --site, its build is compiled "
    "again if it no longer exists.",
)
def env(
    site: str = "",
    set_: Sequence[str] = (),
    build: str = "",
    venv: str = "",
    move: bool = False,
    export: str = "",
    restore: str = "",
) -> None:
    """Print the shell lines that activate a build.

    Example: eval "$(buildkit env --site vista --venv ~/my-env)"
    """
    from buildkit.pipeline import venvs
    from buildkit.pipeline.operations import activation_for
    from buildkit.releases.user_venvs import base_build_of
    from buildkit.releases.venv_export import ExportedVenv
    from buildkit.store.builds import Build

    if (export and (move or restore or build)) or (move and restore):
        raise InputError(
            "--export, --move and --restore cannot be combined, and --export takes no --build.",
            fix="Run one command for each.",
        )
    venv = venv or (os.environ.get("VIRTUAL_ENV", "") if move or export else "")
    if not venv and (move or export or restore):
        raise InputError("No environment was given.", fix="Add --venv FOLDER.")
    folder = absolute_path(venv) if venv else None
    reporter = open_reporter(stderr=True)
    if folder and export:
        venvs.export_to_file(reporter, folder, absolute_path(export))
        return
    exported = ExportedVenv.read(absolute_path(restore)) if restore else None
    known = Build(Path(exported.prefix)) if exported else base_build_of(folder) if folder else None
    manifest = open_site(site or site_in_use(known), set_)
    if folder and move:
        venvs.move_venv(manifest, os.environ, reporter, folder, build)
    elif folder and exported:
        venvs.restore_venv(
            manifest, os.environ, reporter, folder, exported, build_id=build, may_compile=bool(site)
        )
    print(activation_for(manifest, os.environ, reporter, build_id=build, venv=folder), end="")
