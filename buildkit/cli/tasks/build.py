import functools
import os
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import absolute_path, open_site
from buildkit.errors import InputError


@command(
    until="Stop after this step.",
    force="Compile and install again, with the newest Python packages.",
    here="Build on this host and submit no job, even on a login node.",
    detach="Submit the jobs and return at once. `status --follow` shows their progress.",
    offline="Use no network, only what `fetch` has downloaded.",
    from_="Build offline from this folder, which `fetch --to` wrote on another machine.",
)
def build(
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

    Example: buildkit build --site vista --strategy backend
    """
    from buildkit.cli.render.outcome import run_and_show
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
            "--detach needs scheduler jobs, but this build runs on this host.",
            fix="Leave out --detach. To keep building after you log out, use nohup or tmux.",
        )
    options = BuildOptions(
        until=until,
        force=force,
        here=here,
        detach=detach,
        submit=detach and current_allocation(os.environ) is not None,
        offline=offline or bool(from_),
        carried=absolute_path(from_) if from_ else None,
        trial=bool(set_ or ref or source or strategy),
        promote=promote,
        skip=tuple(skip),
    )
    operation = functools.partial(build_site, manifest, os.environ, options)
    run_and_show(operation, manifest, site, set_, json_)
