from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from invoke.context import Context

from buildkit.cli.command import command
from buildkit.cli.flags import open_site
from buildkit.errors import CommandError, InputError

if TYPE_CHECKING:
    from buildkit.site.layout import Layout


@command(follow="Show the submitted jobs to their end, and exit as `build` would.")
def status(
    _: Context, site: str = "", set_: Sequence[str] = (), follow: bool = False, json_: bool = False
) -> None:
    """List a site's builds, newest first, its last run, and its scheduler's jobs.

    Example: buildkit status --site vista
    """
    from buildkit.cli.render.status import print_status
    from buildkit.store.site_lookup import locate_site

    if follow:
        _follow_jobs(site, set_, json_)
        return
    layout = locate_site(open_site(site, set_), os.environ)[1]
    print_status(layout, _describe_jobs(layout), as_json=json_)


def _follow_jobs(site: str, overrides: Sequence[str], as_json: bool) -> None:
    """Shows the site's latest chain from its start, and ends as `build` would."""
    from buildkit.cli.render.outcome import run_and_show
    from buildkit.pipeline.jobs.follow import follow
    from buildkit.store.chains import Chain
    from buildkit.store.site_lookup import locate_site

    settings, layout = locate_site(open_site(site, overrides), os.environ)
    if not (chain := Chain.latest(layout)):
        raise InputError(f"{layout.site} has no jobs to follow.", fix="Leave out --follow.")
    run_and_show(
        lambda reporter: follow(chain, os.environ, reporter, rules=settings.rules),
        site,
        overrides,
        as_json,
    )


def _describe_jobs(layout: Layout) -> list[dict[str, str]]:
    """The jobs of the site's latest chain."""
    from buildkit.store.chains import Chain

    if not (chain := Chain.latest(layout)):
        return []
    from buildkit.pipeline.jobs.status import batch_of, job_states, standing

    try:
        is_over = standing(chain, {}).is_over
        states = {} if is_over else batch_of(chain, os.environ).states(chain.ids)
    except CommandError:
        states = {}
    return [
        {
            "name": job.name,
            "id": job.id,
            "state": state.state,
            "detail": state.reason,
            "script": str(chain.file(job, "sh")),
            "output": str(chain.file(job, "out")),
        }
        for job, state in job_states(chain, states)
    ]
