import functools
import os
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import open_site, site_in_use
from buildkit.errors import InputError


@command(follow="Follow the submitted jobs until they end, and exit as `build` would.")
def status(
    site: str = "", set_: Sequence[str] = (), follow: bool = False, json_: bool = False
) -> None:
    """List a site's builds, newest first, its last run, and its scheduler's jobs.

    Example: buildkit status --site vista
    """
    from buildkit.cli.render.status import print_status
    from buildkit.store.chains import Chain
    from buildkit.store.site_lookup import locate_site

    site = site or site_in_use()
    manifest = open_site(site, set_)
    settings, layout = locate_site(manifest, os.environ)
    chain = Chain.latest(layout)
    if not chain:
        if follow:
            raise InputError(f"{layout.site} has no jobs to follow.", fix="Leave out --follow.")
        print_status(layout, [], as_json=json_)
    elif follow:
        from buildkit.cli.render.outcome import run_and_show
        from buildkit.pipeline.jobs.follow import follow as follow_chain

        operation = functools.partial(follow_chain, chain, os.environ, rules=settings.rules)
        run_and_show(operation, manifest, site, set_, json_)
    else:
        from buildkit.pipeline.jobs.status import describe_jobs

        print_status(layout, describe_jobs(chain, os.environ), as_json=json_)
