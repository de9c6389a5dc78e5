import getpass
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import open_build
from buildkit.cli.render.output import console


@command(build="The build's id. Default: the current one.", why="A reason, for `status` to show.")
def pin(site: str = "", set_: Sequence[str] = (), build: str = "", why: str = "") -> None:
    """Protect a build from `clean`, until you `unpin` it.

    Example: buildkit pin --site vista --build 2.8.0-5f3a9c1e --why "the runs for our paper"
    """
    from buildkit.releases.pins import add_pin

    chosen = open_build(site, set_, build)
    add_pin(chosen, getpass.getuser(), why)
    console().print(f"{chosen.id} is pinned.")
