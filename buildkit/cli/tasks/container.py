import shlex
from collections.abc import Sequence
from pathlib import Path

from buildkit.cli.command import command
from buildkit.cli.flags import open_build
from buildkit.cli.render.output import console


@command(
    build="The build's id. Default: the current one.",
    base="A base image that has this system's libraries. Default: an image of this Linux "
    "distribution, plus the packages that the build needs.",
    output="The file to write. One that was written or edited by hand is never replaced. Default: "
    "stdout.",
)
def container(
    site: str = "",
    set_: Sequence[str] = (),
    build: str = "",
    base: str = "",
    output: str = "",
) -> None:
    """Write an Apptainer definition file for an image that holds a build.

    Example: buildkit container --site vista --output torch.def
    """
    from buildkit.launch.definition import definition_for, write_definition

    text = definition_for(open_build(site, set_, build), base or None)
    if not output:
        print(text, end="")
        return
    write_definition(Path(output), text)
    image = Path(output).with_suffix(".sif")
    console().print(f"Next: {shlex.join(['apptainer', 'build', str(image), output])}")
