import os
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import open_site
from buildkit.cli.render.output import print_json


@command(
    script="Print the build as a bash script. It needs a network and buildkit's payload folder, "
    "and submits no job. Its first lines say more."
)
def plan(
    site: str = "",
    set_: Sequence[str] = (),
    ref: str = "",
    source: str = "",
    strategy: str = "",
    account: str = "",
    script: bool = False,
    json_: bool = False,
) -> None:
    """Show what `build` would do and which jobs it would submit. Writes nothing.

    Example: buildkit plan --site frontier --set gpu.archs=gfx942
    """
    from buildkit.cli.render.plan import print_plan
    from buildkit.plan.plan import make_plan
    from buildkit.plan.script import as_script
    from buildkit.plan.summary import summarize_plan
    from buildkit.source.patches import read_series

    manifest = open_site(site, set_, ref=ref, source=source, strategy=strategy, account=account)
    planned = make_plan(manifest, os.environ)
    series = [read_series(name) for name in planned.site.patches if "${" not in name]
    summary = summarize_plan(planned, manifest, os.environ)
    if script:
        print(as_script(manifest, os.environ, series), end="")
    elif json_:
        print_json(summary)
    else:
        print_plan(planned, summary)
