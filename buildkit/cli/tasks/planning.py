"""`plan` and `sites`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from invoke.context import Context

from buildkit.cli.command import command, open_site
from buildkit.cli.output import print_json, print_rows
from buildkit.errors import InputError


@command(script="Print the build as a bash script that needs no buildkit.")
def plan(
    _: Context,
    site: str = "",
    set_: Sequence[str] = (),
    ref: str = "",
    source: str = "",
    strategy: str = "",
    account: str = "",
    script: bool = False,
    json_: bool = False,
) -> None:
    """Show what `build` would do and be charged. Works anywhere, and writes nothing.

    Example: buildkit plan --site frontier --set gpu.archs=gfx942
    """
    from buildkit.cli.plan_table import print_plan
    from buildkit.plan.plan import make_plan
    from buildkit.plan.script import as_script
    from buildkit.plan.summary import summarize_plan
    from buildkit.source.patches import read_series

    manifest = open_site(site, set_, ref=ref, source=source, strategy=strategy, account=account)
    made = make_plan(manifest, os.environ)
    series = [read_series(name) for name in made.site.patches if "${" not in name]
    summary = summarize_plan(made, manifest, os.environ)
    if script:
        print(as_script(manifest, os.environ, series), end="")
    elif json_:
        print_json(summary)
    else:
        print_plan(made, summary)


@command()
def sites(_: Context, json_: bool = False) -> None:
    """List the manifests that --site finds by name.

    Example: buildkit sites
    """
    from buildkit.site.manifest import load_manifest
    from buildkit.site.search import known_sites, site_folders

    listed = []
    for name, path in sorted(known_sites(site_folders(os.environ)).items()):
        try:
            description = load_manifest(name, os.environ).resolve(os.environ)[0].description
        except InputError as error:
            description = f"has errors: {error.message.splitlines()[0]}"
        listed.append({"name": name, "description": description, "path": str(path)})
    if json_:
        print_json({"sites": listed})
    else:
        print_rows((entry["name"], entry["description"]) for entry in listed)
