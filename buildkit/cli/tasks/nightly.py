import os
import sys
from collections.abc import Sequence
from pathlib import Path

from invoke.exceptions import Exit

from buildkit.cli.command import command
from buildkit.cli.flags import open_reporter
from buildkit.cli.render.output import print_json
from buildkit.errors import InputError

_DEFAULT_TIME = "02:00"


@command(
    site="The site's name, or the path of its manifest. Repeatable. Default: $BUILDKIT_SITE, else "
    "the site whose `hosts` matches this host.",
    promote="Make the build current even though --set was used.",
    hook="A shell command that gets each mail as JSON on its standard input.",
    webhook="An address to POST each mail to, as JSON. Default: $BUILDKIT_WEBHOOK.",
    mail_to="Also send each mail to this address, through sendmail. Repeatable.",
    junit="Write JUnit XML to this file.",
    verbose="Show each step, and report even if nothing changed. Default on a terminal.",
    install_cron="Run nothing, but add or update the crontab line that runs this command.",
    at=f"With --install-cron: HH:MM, or cron's five fields. Default: {_DEFAULT_TIME}.",
    remove_cron="Remove the crontab line of these sites.",
)
def nightly(
    site: Sequence[str] = (),
    set_: Sequence[str] = (),
    account: str = "",
    promote: bool = False,
    skip: Sequence[str] = (),
    hook: str = "",
    webhook: str = "",
    mail_to: Sequence[str] = (),
    junit: str = "",
    verbose: bool = False,
    install_cron: bool = False,
    at: str = "",
    remove_cron: bool = False,
    json_: bool = False,
) -> None:
    """Rebuild if anything changed, and prove the build either way. Prints only if there is news.

    Example: buildkit nightly --site vista --install-cron --at 02:30
    """
    from buildkit.cli.render.nightly import print_for_cron, print_removal, print_schedule
    from buildkit.nightly import mail
    from buildkit.nightly.all_sites import NightlyRun
    from buildkit.nightly.delivery import WEBHOOK_VARIABLE, Recipients
    from buildkit.nightly.junit import check_junit_path
    from buildkit.nightly.night_run import NightOptions
    from buildkit.nightly.notices import Notice
    from buildkit.nightly.schedule import install_schedule, remove_schedule
    from buildkit.pipeline.events import Reporter
    from buildkit.site.search import default_site

    if install_cron and remove_cron:
        raise InputError("--install-cron and --remove-cron were both given.", fix="Choose one.")
    if at and not install_cron:
        raise InputError("--at needs --install-cron.", fix="Add --install-cron, or leave out --at.")
    sites = list(dict.fromkeys(site)) or [default_site(os.environ)]
    if remove_cron:
        print_removal(*remove_schedule(sites, os.environ), sites, json_)
        return
    options = NightOptions(tuple(set_), account, promote, tuple(skip))
    recipients = Recipients(hook, webhook or os.environ.get(WEBHOOK_VARIABLE, ""), tuple(mail_to))
    if install_cron:
        if junit:
            check_junit_path(Path(junit).expanduser())
        time = at or _DEFAULT_TIME
        schedule = install_schedule(sites, os.environ, options, recipients, at=time, junit=junit)
        print_schedule(schedule, sites, recipients, json_)
        return
    verbose = verbose or sys.stdout.isatty()

    def show(text: str) -> None:
        print_for_cron(text, sys.stderr if json_ else sys.stdout)

    def show_notice(notice: Notice) -> None:
        if not json_ and (notice.news or verbose):
            show(mail.text(notice))

    reporter = open_reporter(stderr=json_) if verbose else Reporter()
    nights = NightlyRun(os.environ, recipients, reporter, show_notice, show)
    exit_code = nights.run(sites, options, Path(junit).expanduser() if junit else None)
    if json_:
        documents = [mail.document(notice) for notice in nights.notices]
        print_json({"nights": documents, "problems": nights.problems})
    raise Exit(code=exit_code)
