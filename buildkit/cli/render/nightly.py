"""What `nightly` prints."""

import contextlib
import os
from collections.abc import Sequence
from typing import TextIO

from buildkit.cli.render.output import console, own_command, print_json
from buildkit.nightly.crontab import lacks_cron_daemon
from buildkit.nightly.delivery import Recipients
from buildkit.nightly.schedule import Schedule


def print_for_cron(text: str, stream: TextIO) -> None:
    """Writes UTF-8 in any locale. A full or closed output must not keep the hook from running."""
    data = f"{text}\n\n".encode(errors="replace")
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(stream.fileno(), data) :]


def print_schedule(
    schedule: Schedule, sites: Sequence[str], recipients: Recipients, as_json: bool
) -> None:
    if as_json:
        print_json(schedule)
        return
    out = console()
    out.print(f"Installed in {_crontab_name(schedule.host)}:\n  {schedule.line}")
    out.print(
        f"Only you can read that script. It saves these variables: {', '.join(schedule.variables)}."
    )
    if schedule.log:
        has_recipient = recipients.addresses or recipients.hook or recipients.webhook
        advice = "" if has_recipient else " To be notified, add --mail-to, --hook or --webhook."
        out.print(f"scrontab mails no output, so it goes to {schedule.log}.{advice}")
    else:
        out.print(f"Each login node has its own crontab: change or remove this on {schedule.host}.")
        if lacks_cron_daemon():
            out.print("note: No cron daemon is running on this host, so nothing will start.")
    _print_other_hosts(schedule.elsewhere, sites)


def print_removal(
    removed: Sequence[str], elsewhere: Sequence[str], sites: Sequence[str], as_json: bool
) -> None:
    if as_json:
        print_json({"removed": removed, "elsewhere": elsewhere})
        return
    tables = " and ".join(map(_crontab_name, removed))
    console().print(
        f"Removed from {tables}." if removed else "This host has no crontab line for these sites."
    )
    _print_other_hosts(elsewhere, sites)


def _print_other_hosts(hosts: Sequence[str], sites: Sequence[str]) -> None:
    remove = own_command("nightly", *(f"--site={site}" for site in sites), "--remove-cron")
    for host in hosts:
        console().print(
            f"There is still a line in {_crontab_name(host)}. To remove it, run there: {remove}"
        )


def _crontab_name(host: str) -> str:
    return "the cluster's scrontab" if host == "scrontab" else f"the crontab of {host}"
