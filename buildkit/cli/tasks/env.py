import os
from collections.abc import Sequence
from pathlib import Path

from buildkit.cli.command import command
from buildkit.cli.flags import open_site, site_in_use
from buildkit.cli.render.output import console


@command(
    build="The build's id. Default: the current one.",
    venv="Make an environment of your own in this folder, on top of the build, and activate that.",
)
def env(site: str = "", set_: Sequence[str] = (), build: str = "", venv: str = "") -> None:
    """Print the shell lines that activate a build.

    Example: eval "$(buildkit env --site vista --venv ~/my-env)"
    """
    from buildkit.cli.render.progress import ConsoleReporter
    from buildkit.pipeline.operations import activation_for

    folder = Path(venv).expanduser().absolute() if venv else None
    reporter = ConsoleReporter(console(stderr=True))
    manifest = open_site(site or site_in_use(), set_)
    lines = activation_for(manifest, os.environ, reporter, build_id=build, venv=folder)
    print(lines, end="")
