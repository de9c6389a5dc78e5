"""Keeps secrets out of the lock file, and still passes them to the build."""

import os
import secrets
from collections.abc import Mapping

from buildkit.files import digest_of, write_atomically
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.payload.redactor import Redactor
from buildkit.site.layout import Layout
from buildkit.site.model import Site
from buildkit.toolchain.build_variables import build_variables
from buildkit.toolchain.host_probe import HostProbe


def redactor_of(site: Site, environment: Environment) -> Redactor:
    return Redactor(environment.variables, *site.variable_sections)


def with_secret_digests(lock: LockFile, host_probe: HostProbe, layout: Layout) -> LockFile:
    """Puts the secrets' values into the keys, before `without_secret_values` removes them."""
    redactor = redactor_of(host_probe.site, host_probe.environment)

    def digest(variables: Mapping[str, str]) -> str | None:
        found = _with_secrets(variables, redactor)
        return digest_of([_salt(layout), found]) if found else None

    # In a job, the extras' values were removed on the login node, whose digests stay.
    extras = [
        e.model_copy(update={"secrets": digest(e.variables) or e.secrets}) for e in lock.extras
    ]
    return lock.model_copy(update={"secrets": digest(lock.variables), "extras": extras})


def _salt(layout: Layout) -> str:
    """The salt is kept in `releases`, which survives a purge and which jobs can read."""
    path = layout.releases / layout.site / f".key-salt-{os.getuid()}"
    if not path.exists():
        write_atomically(path, secrets.token_hex(32), private=True)
    return path.read_text()


def without_secret_values(lock: LockFile, host_probe: HostProbe) -> LockFile:
    """Only a patch's message is redacted, because its code is compiled from the lock file."""
    redactor = redactor_of(host_probe.site, host_probe.environment)
    patches = [
        patch.model_copy(update={"text": redactor.patch(patch.text, message_only=True)})
        for patch in lock.patches
    ]
    cleaned = {
        "manifest": redactor.data(lock.manifest),
        "variables": redactor.variables(lock.variables),
        "patches": patches,
        "extras": [
            extra.model_copy(update={"variables": redactor.variables(extra.variables)})
            for extra in lock.extras
        ],
    }
    return lock.model_copy(update=cleaned)


def environ_with_secrets(host_probe: HostProbe) -> dict[str, str]:
    """This process's variables, and the secrets that are kept out of the lock file."""
    site, environment = host_probe.site, host_probe.environment
    variables = build_variables(site, host_probe.toolchain(), dict(environment.from_modules))
    for own in (site.cache.env, *(extra.env for extra in site.extras.values())):
        variables = own | variables
    return {**environment.environ, **_with_secrets(variables, redactor_of(site, environment))}


def _with_secrets(variables: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    cleaned = redactor.variables(variables)
    return {name: value for name, value in variables.items() if value != cleaned[name]}
