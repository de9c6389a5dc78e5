import os
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import open_site


@command(
    build="The build's id. Default: a new build that is not proved yet, else the current one.",
    promote="Make the build current if it passes, and mark it failed if not, even though --build "
    "or --set was used.",
    full="Then check every operation, dtype and device, on as many ranks as `launch` would start.",
)
def smoke(
    site: str = "",
    set_: Sequence[str] = (),
    build: str = "",
    full: bool = False,
    promote: bool = False,
    json_: bool = False,
) -> None:
    """Verify a build and prove it with a two-rank allreduce. A new build then becomes current.

    Example: buildkit smoke --site vista
    """
    from buildkit.bench.cell import Cell
    from buildkit.bench.sessions import FullTable
    from buildkit.cli.render.outcome import run_and_show
    from buildkit.pipeline.events import Reporter
    from buildkit.pipeline.operations import prove_build
    from buildkit.pipeline.outcome import Outcome

    manifest = open_site(site, set_)
    cells: list[Cell] = []

    def prove(reporter: Reporter) -> Outcome:
        table = FullTable(manifest, os.environ, reporter)
        pre_promote_check = table.pre_promote_check if full else None
        outcome = prove_build(
            manifest,
            os.environ,
            reporter,
            build_id=build,
            promote=promote,
            pre_promote_check=pre_promote_check,
        )
        cells.extend(table.cells)
        return outcome

    run_and_show(prove, manifest, site, set_, json_, cells)
