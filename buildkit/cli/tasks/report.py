import os
from collections.abc import Sequence
from pathlib import Path

from buildkit.cli.command import command
from buildkit.cli.flags import open_site, parse_count
from buildkit.cli.render.output import console


@command(
    site="The site's name, or the path of its manifest. Repeatable. Default: $BUILDKIT_SITE, else "
    "the site whose `hosts` matches this host.",
    output="The page to write. Default: report.html.",
    days="How many days to look back. Default: 90.",
)
def report(
    site: Sequence[str] = (),
    set_: Sequence[str] = (),
    output: str = "report.html",
    days: str = "90",
) -> None:
    """Write one HTML page of the sites' nights and builds, with plots and each failure's cause.

    Example: buildkit report --site vista --site frontier --output ~/www/pytorch.html
    """
    from buildkit.nightly.report.page import write_report

    age = parse_count(days, "--days", 99_999) or 90
    manifests = [open_site(name, set_) for name in site or [""]]
    page = Path(output).expanduser()
    for history in write_report(manifests, os.environ, page, days=age):
        failed = sum(entry.mark == "failed" for entry in history.entries)
        count = len(history.entries)
        console().print(f"{history.site}: {count:,} nights and builds, {failed:,} failed")
    console().print(f"Wrote {page}")
