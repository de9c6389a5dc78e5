"""What each job will be charged for, as the scheduler will read it from the job's script."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from buildkit.schedulers import SCHEDULERS
from buildkit.schedulers.base import JobShape, clock


@dataclass(frozen=True)
class Charge:
    """A partition, account or QOS of None is left to the scheduler's default."""

    name: str
    partition: str | None
    account: str | None
    qos: str | None
    nodes: int
    time: str
    options: list[str]


def charge_of(shape: JobShape, kind: str, environ: Mapping[str, str]) -> Charge:
    system = SCHEDULERS[kind]
    options = [" ".join(words) for words in system.options(shape)]
    # The site's own options come last in a script, so they override the manifest's keys.
    given = {
        key: match[1]
        for key, pattern in system.option_patterns.items()
        for option in options
        if (match := re.search(pattern, option))
    }

    def chosen(key: str) -> str | None:
        own: str | None = getattr(shape.settings, key)
        # An exported variable overrides the script, but submission unsets it if the manifest sets
        # the key.
        exported = None if own else system.exported_setting(key, environ)
        return exported or given.get(key) or own

    return Charge(
        name=shape.name.removeprefix("buildkit-"),
        partition=chosen("partition"),
        account=chosen("account"),
        qos=chosen("qos"),
        nodes=int(given.get("nodes", shape.nodes)),
        time=given.get("time") or clock(shape.seconds),
        options=options,
    )
