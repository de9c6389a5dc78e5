import os
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import open_reporter, open_site, require_build
from buildkit.cli.render.output import console


@command(build="The build's id, from `status`.")
def use(site: str = "", set_: Sequence[str] = (), build: str = "") -> None:
    """Make a proved build the current one, for example to roll back.

    Example: buildkit use --site vista --build 2.8.0-5f3a9c1e
    """
    from buildkit.pipeline.operations import use_build

    require_build(build)
    chosen = use_build(open_site(site, set_), os.environ, build, open_reporter())
    console().print(f"current is {chosen.id}")
