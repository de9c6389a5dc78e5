"""A secret in the manifest or a module stays out of the lock file, and still reaches the build."""

from __future__ import annotations

import os
import secrets
from collections.abc import Mapping

from buildkit.files import digest_of, write_atomically
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.redaction import Redactor
from buildkit.site.layout import Places
from buildkit.site.model import Site
from buildkit.toolchain.build_variables import build_variables
from buildkit.toolchain.host_probe import Survey


def redactor_of(site: Site, environment: Environment) -> Redactor:
    return Redactor(environment.variables, *site.variable_sections)


def with_secret_digests(lock: LockFile, survey: Survey, places: Places) -> LockFile:
    """Puts the secrets' values into the keys, before `sealed` removes them."""
    redactor = redactor_of(survey.site, survey.environment)

    def digest(variables: Mapping[str, str]) -> str | None:
        cleaned = redactor.variables(variables)
        found = {name: value for name, value in variables.items() if value != cleaned[name]}
        return digest_of([_salt(places), found]) if found else None

    extras = [e.model_copy(update={"secrets": digest(e.variables)}) for e in lock.extras]
    return lock.model_copy(update={"secrets": digest(lock.variables), "extras": extras})


def _salt(places: Places) -> str:
    """It is kept with the releases, which outlive a purge and which jobs can read."""
    path = places.releases / places.site / f".key-salt-{os.getuid()}"
    if not path.exists():
        write_atomically(path, secrets.token_hex(32), private=True)
    return path.read_text()


def sealed(lock: LockFile, survey: Survey) -> LockFile:
    """A patch's code stays as it is, since it is compiled from here."""
    redactor = redactor_of(survey.site, survey.environment)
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
    return LockFile(**{name: getattr(lock, name) for name in LockFile.model_fields} | cleaned)


def caller_with_secrets(survey: Survey) -> dict[str, str]:
    """The caller's variables, and those that `sealed` took out. `restored` puts them back."""
    environment = survey.environment
    variables = build_variables(survey.site, survey.toolchain(), dict(environment.from_modules))
    for own in (survey.site.cache.env, *(extra.env for extra in survey.site.extras.values())):
        variables = own | variables
    cleaned = redactor_of(survey.site, environment).variables(variables)
    removed = {name: value for name, value in variables.items() if value != cleaned[name]}
    return {**environment.caller, **removed}
