"""A manifest that adds only the user's own MPI, account and folders to another."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import InputError
from buildkit.init.draft import Draft, literal
from buildkit.schedulers import SCHEDULERS
from buildkit.site.manifest import load_manifest
from buildkit.site.search import SUFFIXES
from buildkit.site.variables import UNEXPANDED


@dataclass(frozen=True)
class Choices:
    """What the user gave as flags, which wins over all that was found."""

    mpi: str = ""
    account: str = ""
    workspace: str = ""
    releases: str = ""

    def apply(self, draft: Draft, *, has_scheduler: bool) -> None:
        paths = {"mpi.home": self.mpi, "workspace": self.workspace, "releases": self.releases}
        for key, path in paths.items():
            if path:
                path = re.sub(r"\$(\w+)", r"${\1}", path)
                is_variable = path.startswith("${")
                draft.put(key, path if is_variable else str(Path(path).expanduser().absolute()))
        if self.account and not has_scheduler:
            raise InputError("--account: this site has no scheduler.", fix="Leave the flag out.")
        if self.account:
            if not re.fullmatch(r"\w[\w.@/-]*|\$\{\w+\}", self.account):
                raise InputError(f"--account {self.account} will not do.", fix="Give one word.")
            draft.put("scheduler.account", self.account)


def account_of(environ: Mapping[str, str]) -> str | None:
    names = (name for system in SCHEDULERS.values() for name in system.account_variables)
    return next((environ[name] for name in names if environ.get(name)), None)


def draft_extension(parent: str, name: str, environ: Mapping[str, str], choices: Choices) -> Draft:
    """The parent's variables are written out, so that cron and other shells need none of them."""
    manifest = load_manifest(parent, environ)
    site, _ = manifest.resolve(environ)
    draft = Draft(f"Your own settings. All else comes from {manifest.name}.")
    is_path = "/" in parent or parent.endswith(SUFFIXES)
    draft.put("extends", literal(str(manifest.path)) if is_path else parent)
    if site.hosts and name == manifest.name:
        draft.put("hosts", list(site.hosts), f"This file now stands for {name}.")
    wanted = {
        "workspace": (site.workspace, "a large folder, which may be purged"),
        "releases": (site.releases, "a folder that is kept, for the finished builds"),
        "mpi.home": (site.mpi.home, f"the prefix that holds bin/mpicc. {site.mpi.obtain}".strip()),
    }
    if site.scheduler:
        account = account_of(environ) or site.scheduler.account
        wanted["scheduler.account"] = (account, "the account to charge")
        draft.put("scheduler.account", None, "if the scheduler has no default for you")
    for key, (value, advice) in wanted.items():
        if value and UNEXPANDED.search(value):
            draft.leave_open(key, value, advice)
        elif value:
            draft.put(key, value)
    choices.apply(draft, has_scheduler=site.scheduler is not None)
    return draft
