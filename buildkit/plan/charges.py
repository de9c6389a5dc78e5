"""What each job will be charged for, as the scheduler will read it from the job's script."""

from __future__ import annotations

import re
from collections.abc import Mapping

from buildkit.schedulers import SCHEDULERS
from buildkit.schedulers.base import JobShape, clock


def charge_of(shape: JobShape, kind: str, environ: Mapping[str, str]) -> dict[str, object]:
    """A partition, account or QOS of None is left to the scheduler's default."""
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

    return {
        "name": shape.name.removeprefix("buildkit-"),
        **{key: chosen(key) for key in ("partition", "account", "qos")},
        "nodes": int(given.get("nodes", shape.nodes)),
        "time": given.get("time") or clock(shape.seconds),
        "options": options,
    }
