import os
from collections.abc import Sequence

from invoke.exceptions import Exit

from buildkit.cli.command import command
from buildkit.cli.flags import open_reporter, open_site
from buildkit.cli.render.output import print_json
from buildkit.errors import PreflightError


@command(
    container="Also check that the site's launcher can start the MPI inside this container image."
)
def doctor(
    site: str = "",
    set_: Sequence[str] = (),
    ref: str = "",
    source: str = "",
    strategy: str = "",
    skip: Sequence[str] = (),
    container: str = "",
    json_: bool = False,
) -> None:
    """Test a site's compilers, MPI, launcher and storage, and list what would stop a build.

    Example: buildkit doctor --site vista --skip quota
    """
    from buildkit.cli.render.doctor import print_verdicts
    from buildkit.pipeline.site_checks import examine_site

    manifest = open_site(site, set_, ref=ref, source=source, strategy=strategy)
    reporter = open_reporter(stderr=json_)
    verdicts = examine_site(manifest, os.environ, skip, reporter, container or None)
    if json_:
        checks = [{"name": name, **vars(verdict)} for name, verdict in verdicts.items()]
        print_json({"site": manifest.name, "checks": checks})
    else:
        print_verdicts(manifest.name, verdicts)
    if any(verdict.status == "fail" for verdict in verdicts.values()):
        raise Exit(code=PreflightError.exit_code)
