"""`nightly`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.context import Context
from invoke.exceptions import Exit

from buildkit.cli.command import command
from buildkit.cli.output import console, own_command, print_json
from buildkit.errors import BuildkitError, InputError, Interrupted

if TYPE_CHECKING:
    from buildkit.nightly.delivery import Recipients
    from buildkit.nightly.night_run import NightOptions
    from buildkit.nightly.notices import Notice
    from buildkit.nightly.schedule import Schedule

_USUAL_TIME = "02:00"


@command(
    site="A site's name or a manifest's path. Repeatable. Default: $BUILDKIT_SITE, or this host's.",
    account="The scheduler's account to charge.",
    promote="Move `current` also after --set.",
    skip="Leave out this check of `doctor`. Repeatable.",
    hook="A shell command that gets each mail as JSON on its standard input.",
    webhook="An address to POST each mail to, as JSON. Default: $BUILDKIT_WEBHOOK.",
    mail_to="Also send each mail to this address, through sendmail. Repeatable.",
    junit="Write JUnit XML to this file.",
    verbose="Show the steps, and also a night without news. Default on a terminal.",
    install_cron="Run nothing, but add or update the crontab line that runs this command.",
    at=f"With --install-cron: HH:MM, or cron's five fields. Default: {_USUAL_TIME}.",
    remove_cron="Remove the crontab line of these sites.",
)
def nightly(
    _: Context,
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
    """Rebuild if anything changed, prove the build either way, and print only what is news.

    Example: buildkit nightly --site vista --install-cron --at 02:30
    """
    from buildkit.nightly.delivery import WEBHOOK_VARIABLE, Recipients
    from buildkit.nightly.night_run import NightOptions
    from buildkit.nightly.schedule import install_schedule
    from buildkit.site.search import default_site

    if install_cron and remove_cron:
        raise InputError("--install-cron and --remove-cron were both given.", fix="Choose one.")
    if at and not install_cron:
        raise InputError("--at goes with --install-cron.", fix="Add that, or leave out --at.")
    sites = list(dict.fromkeys(site)) or [default_site(os.environ)]
    if remove_cron:
        _remove(sites, json_)
        return
    options = NightOptions(tuple(set_), account, promote, tuple(skip))
    recipients = Recipients(hook, webhook or os.environ.get(WEBHOOK_VARIABLE, ""), tuple(mail_to))
    if install_cron:
        if junit:
            _check_junit(Path(junit).expanduser())
        time = at or _USUAL_TIME
        schedule = install_schedule(sites, os.environ, options, recipients, at=time, junit=junit)
        _print_schedule(schedule, sites, recipients, json_)
    else:
        _Nights(recipients, verbose or sys.stdout.isatty(), json_).run(sites, options, junit)


def _check_junit(path: Path) -> None:
    from buildkit.files import check_replaceable

    check_replaceable(path, b'<testsuites name="buildkit nightly"', "--junit")


class _Nights:
    def __init__(self, recipients: Recipients, is_verbose: bool, as_json: bool) -> None:
        self._recipients, self._is_verbose, self._as_json = recipients, is_verbose, as_json
        self._told: list[Notice] = []
        self._problems: list[str] = []

    def run(self, sites: Sequence[str], options: NightOptions, junit: str) -> None:
        from buildkit.cli.progress import ConsoleReporter
        from buildkit.nightly import mail
        from buildkit.nightly.night_run import NOT_RUN_CODES, Audience, run_night
        from buildkit.pipeline.events import Reporter

        out = console(stderr=self._as_json)
        reporter = ConsoleReporter(out) if self._is_verbose else Reporter()
        audience = Audience(reporter, self._tell, self._recipients.redactor(os.environ))
        tonight, stopped = [], 0
        for site in sites:
            heard = len(self._told)
            try:
                run_night(site, os.environ, options, audience)
            except Interrupted as stop:
                stopped = stop.exit_code
                break
            finally:
                tonight += self._told[heard:][-1:]
        if junit:
            self._write_junit(Path(junit).expanduser(), tonight)
        if self._as_json:
            nights = [mail.document(notice) for notice in self._told]
            print_json({"nights": nights, "problems": self._problems})
        codes = [notice.night.failure.exit_code for notice in tonight if notice.night.failure]
        failures = [code for code in codes if code not in NOT_RUN_CODES]
        has_trouble = self._problems or any(notice.troubles for notice in tonight)
        trouble = BuildkitError.exit_code if has_trouble else 0
        raise Exit(code=next(filter(None, [stopped, *failures, trouble, *codes]), 0))

    def _tell(self, notice: Notice) -> None:
        from buildkit.nightly import mail

        self._told.append(notice)
        if not self._as_json and (notice.news or self._is_verbose):
            self._print(mail.text(notice))
        for problem in self._recipients.deliver(notice, os.environ) if notice.news else ():
            self._complain(problem)

    def _write_junit(self, path: Path, notices: Sequence[Notice]) -> None:
        from buildkit.files import write_atomically
        from buildkit.nightly.junit import junit_xml

        try:
            _check_junit(path)
            write_atomically(path, junit_xml(notices))
        except InputError as error:
            self._complain(f"{error.message} {error.fix}")
        except OSError as error:
            self._complain(f"--junit could not write {path}: {error.strerror}.")

    def _complain(self, problem: str) -> None:
        self._problems.append(problem)
        self._print(problem)

    def _print(self, text: str) -> None:
        """As UTF-8 whatever cron's locale. A full or closed output must not stop the hook."""
        stream = sys.stderr if self._as_json else sys.stdout
        data = f"{text}\n\n".encode(errors="replace")
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(stream.fileno(), data) :]


def _print_schedule(
    schedule: Schedule, sites: Sequence[str], recipients: Recipients, as_json: bool
) -> None:
    from buildkit.nightly.crontab import lacks_cron_daemon

    if as_json:
        print_json(dataclasses.asdict(schedule))
        return
    out = console()
    out.print(f"Installed in {_table_of(schedule.host)}:\n  {schedule.line}")
    out.print(f"That script, which only you can read, holds {', '.join(schedule.variables)}.")
    if schedule.log:
        has_recipient = recipients.addresses or recipients.hook or recipients.webhook
        advice = "" if has_recipient else " To hear of it, add --mail-to, --hook or --webhook."
        out.print(f"scrontab mails no output, so it goes to {schedule.log}.{advice}")
    else:
        out.print(f"Each login node has its own crontab: change or remove this on {schedule.host}.")
        if lacks_cron_daemon():
            out.print("note: No cron daemon runs on this host now, and the line needs one.")
    _print_elsewhere(schedule.elsewhere, sites)


def _remove(sites: Sequence[str], as_json: bool) -> None:
    from buildkit.nightly.schedule import remove_schedule

    removed, elsewhere = remove_schedule(sites, os.environ)
    if as_json:
        print_json({"removed": removed, "elsewhere": elsewhere})
        return
    tables = " and ".join(map(_table_of, removed))
    console().print(f"Removed from {tables}." if removed else "This host has no such line.")
    _print_elsewhere(elsewhere, sites)


def _print_elsewhere(hosts: Sequence[str], sites: Sequence[str]) -> None:
    remove = own_command("nightly", *(f"--site={site}" for site in sites), "--remove-cron")
    for host in hosts:
        console().print(
            f"There is still a line in {_table_of(host)}. To remove it, run there: {remove}"
        )


def _table_of(host: str) -> str:
    return "the cluster's scrontab" if host == "scrontab" else f"the crontab of {host}"
