"""Installs and removes the crontab line that runs `nightly`."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.checks.doctor import refuse_unknown_checks
from buildkit.errors import CommandError, InputError, PreflightError
from buildkit.files import digest_of, replacing
from buildkit.machine.environment import Environment
from buildkit.nightly.cron_script import HEADER, cron_script, own_program, saved_variables
from buildkit.nightly.crontab import Crontab, cron_time, open_tables
from buildkit.nightly.delivery import WEBHOOK_VARIABLE, Recipients, find_sendmail
from buildkit.nightly.night_run import NightOptions, site_name
from buildkit.redaction import without_secrets
from buildkit.site.manifest import Manifest, load_manifest
from buildkit.site.model import Site
from buildkit.site.search import user_sites
from buildkit.store.locks import exclusive
from buildkit.store.ownership import Owner
from buildkit.store.site_lookup import locate_site
from buildkit.toolchain.host_probe import probe_host, unset_error

#: The scrontab job waits for all of the build's jobs. Later options override these.
_SCRON_DEFAULTS = ("--time=23:00:00", "--output=/dev/null")


@dataclass(frozen=True)
class Schedule:
    #: crontab or scrontab.
    program: str
    #: The login node whose crontab it is. A scrontab is the whole cluster's.
    host: str
    line: str
    script: Path
    #: The names of the variables in the script.
    variables: list[str]
    #: Where the output goes if nothing mails it.
    log: Path | None
    #: Other hosts on which one of these sites is installed too.
    elsewhere: list[str]


def install_schedule(
    sites: Sequence[str],
    environ: Mapping[str, str],
    options: NightOptions,
    recipients: Recipients,
    *,
    at: str,
    junit: str,
) -> Schedule:
    """Adds one crontab line for these sites, in place of any that they have."""
    time = cron_time(at)
    refuse_unknown_checks(options.skip, "--skip")
    for override in options.overrides:
        if (shown := without_secrets(override, also_by_shape=True)) != override:
            raise InputError(
                f"--set {shown} holds a secret, which `ps` would show to every user each night.",
                fix="Export the secret, and write '${NAME}' in its place, in single quotes.",
            )
    manifests = [options.manifest(site, environ) for site in sites]
    if len({manifest.name for manifest in manifests}) < len({m.path for m in manifests}):
        raise InputError("Two of these manifests have the same name.", fix="Rename one of them.")
    variables = saved_variables(manifests, environ)
    variables |= {WEBHOOK_VARIABLE: recipients.webhook} if recipients.webhook else {}
    resolved = [_probe_as_cron(manifest, variables) for manifest in manifests]
    for manifest in manifests:
        locate_site(manifest, variables)  # It refuses a site that belongs to another manifest.
    if recipients.addresses:
        try:
            find_sendmail(variables)
        except CommandError as error:
            raise PreflightError(error.message, fix=error.fix) from error
    flags = [
        *(("site", str(manifest.path)) for manifest in manifests),
        *(("set", override) for override in options.overrides),
        *(("skip", check) for check in options.skip),
        *(("mail-to", address) for address in recipients.addresses),
        *(("account", options.account), ("hook", recipients.hook), ("junit", junit)),
    ]
    arguments = [f"--{flag}={value}" for flag, value in flags if value]
    command = [*own_program(environ), "nightly", *arguments, *["--promote"] * options.promote]
    label, folder = _label(sites), _folder(environ)
    with exclusive(folder / "table"):
        table = open_tables(resolved[0].nightly.table, Environment(environ).runner())[0]
        replaced = _covered(table, label)
        for manifest in manifests:
            _refuse_same_name(manifest, [_script(folder, old, table) for old in replaced], environ)
        script = _script(folder, label, table)
        log = script.with_suffix(".log") if table.program == "scrontab" else None
        start = ["/usr/bin/env", "-i", "/bin/sh", str(script)]
        entry = table.entry(time, start, label, _scron_options(resolved[0]))
        if script.exists() and not _is_own(script):
            raise InputError(f"{script} is not a script that buildkit wrote.", fix="Move it away.")
        with replacing(script) as draft:
            draft.touch(0o600)
            draft.write_bytes(os.fsencode(cron_script(command, variables, log)))
            table.replace(replaced, entry)
        _remove_scripts(folder, replaced - {label}, table)
    elsewhere = [host for host in _hosts_with(folder, label) if host != _host(table)]
    return Schedule(
        table.program, _host(table), entry[-1], script, sorted(variables), log, elsewhere
    )


def remove_schedule(
    sites: Sequence[str], environ: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """Returns the hosts on which these sites' line was removed, and those on which it remains."""
    label, folder = _label(sites), _folder(environ)
    removed = []
    with exclusive(folder / "table"):
        for table in open_tables("auto", Environment(environ).runner()):
            labels = _covered(table, label)
            scripts = [_script(folder, old, table) for old in labels]
            for manifest in _loadable(sites, environ):
                _refuse_same_name(manifest, scripts, environ)
            table.replace(labels, [])
            _remove_scripts(folder, {*labels, label}, table)
            removed += [_host(table)] if labels else []
    return removed, _hosts_with(folder, label)


def _loadable(sites: Iterable[str], environ: Mapping[str, str]) -> Iterator[Manifest]:
    for site in sites:
        with contextlib.suppress(InputError):  # A broken or deleted manifest's line must go too.
            yield load_manifest(site, environ)


def _refuse_same_name(manifest: Manifest, scripts: list[Path], environ: Mapping[str, str]) -> None:
    """Lines are labelled by site name, so one may belong to another manifest of the same name."""
    texts = (os.fsdecode(script.read_bytes()) for script in scripts if _is_own(script))
    words = (word for text in texts for word in shlex.split(text, comments=True))
    paths = [word.removeprefix("--site=") for word in words if word.startswith("--site=")]
    for other in _loadable((path for path in paths if site_name(path) == manifest.name), environ):
        if not Owner.of(other, environ).is_same_site(Owner.of(manifest, environ), environ):
            remove = shlex.join(["buildkit", "nightly", f"--site={other.path}", "--remove-cron"])
            raise InputError(
                f"The crontab line for {manifest.name} runs {other.path}, not {manifest.path}.",
                fix=f"Rename {manifest.path.name} to give it a line of its own, or remove that "
                f"line with `{remove}`.",
            )


def _probe_as_cron(manifest: Manifest, variables: Mapping[str, str]) -> Site:
    """Refuses now what would fail every night: a missing variable or module."""
    host_probe = probe_host(manifest, variables)
    for part in ("modules", "variables"):
        if part in host_probe.problems:
            raise host_probe.problems[part]
    unset = manifest.resolve(host_probe.environment.variables)[1]
    if missing := [name for name in unset if name.key.startswith("scheduler")]:
        raise unset_error(missing, host_probe.site)
    return host_probe.site


def _scron_options(site: Site) -> list[str]:
    account = site.scheduler.account if site.scheduler else None
    charged = [f"--account={account}"] if account else []
    return [*_SCRON_DEFAULTS, *charged, *site.nightly.scrontab]


def _folder(environ: Mapping[str, str]) -> Path:
    return user_sites(environ).absolute().with_name("nightly")


def _label(sites: Sequence[str]) -> str:
    """The sites' names, made safe for a crontab comment and a file name."""

    def plain(name: str) -> str:
        is_plain = re.fullmatch(r"\w[\w.-]*", name, re.ASCII)
        return name if is_plain else re.sub(r"\W", "_", name, flags=re.ASCII) + digest_of(name)[:6]

    return "+".join(sorted({plain(site_name(site)) for site in sites}))


def _covered(table: Crontab, label: str) -> set[str]:
    """The labels of the lines that run these sites. Refuses if one also runs another site."""
    wanted = set(label.split("+"))
    covered = {other for other in table.labels if wanted & set(other.split("+"))}
    for other in covered:
        if not wanted >= set(other.split("+")):
            raise InputError(
                f"The {table.program} has one line for {' and '.join(other.split('+'))}.",
                fix="Give --site for each of them, to change or to remove that line.",
            )
    return covered


def _host(table: Crontab) -> str:
    return "scrontab" if table.program == "scrontab" else socket.gethostname()


def _script(folder: Path, label: str, table: Crontab) -> Path:
    """Login nodes share a home, and each has its own crontab."""
    return folder / f"{label}@{_host(table)}.sh"


def _hosts_with(folder: Path, label: str) -> list[str]:
    scripts = (path.stem.partition("@") for path in folder.glob("*@*.sh"))
    wanted = set(label.split("+"))
    return sorted({host for other, _, host in scripts if wanted & set(other.split("+"))})


def _is_own(script: Path) -> bool:
    return script.is_file() and script.read_bytes().startswith(HEADER.rpartition(",")[0].encode())


def _remove_scripts(folder: Path, labels: set[str], table: Crontab) -> None:
    for script in filter(_is_own, (_script(folder, label, table) for label in labels)):
        script.unlink()
