"""What each job will be charged for, as the scheduler will read it from the job's script."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from buildkit.schedulers import JobShape
from buildkit.schedulers.base import clock

#: The site's own options come last in a script, so these override the manifest's keys.
_OVERRIDES = {
    "slurm": {
        "partition": r"^(?:--partition[= ]|-p ?)(\S+)",
        "account": r"^(?:--account[= ]|-A ?)(\S+)",
        "qos": r"^(?:--qos[= ]|-q ?)(\S+)",
        "nodes": r"^(?:--nodes[= ]|-N ?)(\d+)",
        "time": r"^(?:--time[= ]|-t ?)(\S+)",
    },
    "pbs": {
        "partition": r"^-q ?(\S+)",
        "account": r"^-A ?(\S+)",
        "nodes": r"select=(\d+)",
        "time": r"walltime=([\d:]+)",
    },
}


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
    options = [" ".join(words) for words in shape.options]
    given = {
        key: match[1]
        for key, pattern in _OVERRIDES[kind].items()
        for option in options
        if (match := re.search(pattern, option))
    }

    def chosen(key: str) -> str | None:
        own: str | None = getattr(shape.settings, key)
        # sbatch lets such a variable overrule the script, so it is removed if the key is set.
        exported = environ.get(f"SBATCH_{key.upper()}") if kind == "slurm" and not own else None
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
