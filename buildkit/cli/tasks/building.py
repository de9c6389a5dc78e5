"""`build`, `fetch` and `smoke`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.context import Context

from buildkit.cli.command import command, open_site
from buildkit.cli.outcomes import run_and_show
from buildkit.cli.tasks import carrying
from buildkit.errors import InputError

if TYPE_CHECKING:
    from buildkit.bench.cell import Cell
    from buildkit.pipeline.events import Reporter
    from buildkit.pipeline.outcome import Outcome


@command(
    until="Stop after this step.",
    force="Compile and install again, with the newest Python packages.",
    here="Run in place, also on the login node of a site with a scheduler.",
    detach="Return once the scheduler has the jobs. `status --follow` picks them up.",
    offline="Use only what `fetch` brought before.",
    from_="Build offline from this folder, which `fetch --to` wrote on another machine.",
    promote="Let the result count also after --ref, --source, --set or --strategy.",
    skip="Leave out this check of `doctor`. Repeatable.",
)
def build(
    _: Context,
    site: str = "",
    set_: Sequence[str] = (),
    ref: str = "",
    source: str = "",
    strategy: str = "",
    until: str = "promote",
    force: bool = False,
    here: bool = False,
    detach: bool = False,
    offline: bool = False,
    from_: str = "",
    promote: bool = False,
    account: str = "",
    skip: Sequence[str] = (),
    json_: bool = False,
) -> None:
    """Build PyTorch for a site, prove it on two ranks, and make it current.

    Example: buildkit build --site vista --ref hpc_ai_v2.0
    """
    from buildkit.pipeline.operations import build_site
    from buildkit.pipeline.options import BuildOptions
    from buildkit.pipeline.steps import STEP_NAMES
    from buildkit.schedulers.allocation import current_allocation

    if until not in STEP_NAMES:
        raise InputError(
            f"--until {until}: no such step.", fix=f"Use one of {', '.join(STEP_NAMES)}."
        )
    manifest = open_site(site, set_, ref=ref, source=source, strategy=strategy, account=account)
    if detach and (here or not manifest.resolve(os.environ)[0].scheduler):
        raise InputError(
            "--detach leaves the work to a scheduler's jobs, and this build would have none.",
            fix="Leave out --detach. To outlast a logout, use nohup or tmux.",
        )
    options = BuildOptions(
        until=until,
        force=force,
        here=here,
        detach=detach,
        submit=detach and current_allocation(os.environ) is not None,
        offline=offline or bool(from_),
        carried=Path(from_).expanduser().absolute() if from_ else None,
        trial=bool(set_ or ref or source or strategy),
        promote=promote,
        skip=tuple(skip),
    )
    run_and_show(
        lambda reporter: build_site(manifest, os.environ, options, reporter), site, set_, json_
    )


@command(**carrying.FLAGS)
def fetch(
    _: Context,
    site: str = "",
    set_: Sequence[str] = (),
    ref: str = "",
    source: str = "",
    strategy: str = "",
    to: str = "",
    arch: Sequence[str] = (),
    python: Sequence[str] = (),
    toolkit: str = "",
    glibc: str = "",
    with_tool: bool = False,
    json_: bool = False,
) -> None:
    """Bring the source and Python packages, so that `build --offline` needs no network.

    Example: buildkit fetch --site frontier
    """
    from buildkit.offline.export import Destination
    from buildkit.pipeline.operations import build_site
    from buildkit.pipeline.options import BuildOptions

    manifest = open_site(site, set_, ref=ref, source=source, strategy=strategy)
    destination = Destination(tuple(arch), tuple(python), toolkit, glibc, with_tool)
    if to or destination != Destination():
        carrying.fetch_into(to, manifest, destination, as_json=json_)
        return
    options = BuildOptions(until="fetch")
    run_and_show(
        lambda reporter: build_site(manifest, os.environ, options, reporter), site, set_, json_
    )


@command(
    build="Try this build. Default: prove one that waits for its proof, else the current one.",
    promote="Let the result count also after --build or --set: the build becomes current or fails.",
    full="Then check every operation, dtype and device, on all the ranks of a plain launch.",
)
def smoke(
    _: Context,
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
    from buildkit.bench.sessions import FullTable
    from buildkit.pipeline.operations import prove_build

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

    run_and_show(prove, site, set_, json_, cells)
