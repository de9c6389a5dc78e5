import os
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import open_reporter, open_site
from buildkit.cli.render.output import console, print_json


@command()
def cancel(site: str = "", set_: Sequence[str] = (), json_: bool = False) -> None:
    """Cancel the jobs that `build` or `nightly` submitted. What they compiled is kept.

    Example: buildkit cancel --site vista
    """
    from buildkit.pipeline.jobs.follow import cancel as cancel_chain
    from buildkit.store.chains import Chain
    from buildkit.store.site_lookup import locate_site

    chain = Chain.latest(locate_site(open_site(site, set_), os.environ)[1])
    jobs = cancel_chain(chain, os.environ, open_reporter(stderr=True)) if chain else []
    if json_:
        print_json({"cancelled": jobs})
    else:
        console().print(
            f"Cancelled {', '.join(jobs)}." if jobs else "The site has no queued or running jobs."
        )
