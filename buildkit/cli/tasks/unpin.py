import getpass
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import open_build, require_build
from buildkit.cli.render.output import console


@command(build="The build's id, from `status`.", user="The user whose pin to remove. Default: you.")
def unpin(site: str = "", set_: Sequence[str] = (), build: str = "", user: str = "") -> None:
    """Remove a pin that `pin` set, and the pins of your deleted environments.

    Example: buildkit unpin --site vista --build 2.8.0-5f3a9c1e
    """
    from buildkit.releases.pins import pins_of, remove_pin

    require_build(build)
    chosen = open_build(site, set_, build)
    remove_pin(chosen, user or getpass.getuser())
    others = "; ".join(pins_of(chosen))
    console().print(f"{chosen.id} is {f'still pinned by {others}' if others else 'not pinned'}.")
