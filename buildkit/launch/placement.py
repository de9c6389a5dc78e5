"""Which host each rank runs on."""

from __future__ import annotations

import itertools
import re
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import read_user_text
from buildkit.launch.hosts import (
    MAX_FILE_BYTES,
    MAX_HOSTS,
    Host,
    by_rack,
    check_name,
    name_some,
    parse_hosts,
    read_hostfile,
    short_name,
)
from buildkit.launch.options import LaunchOptions

MAX_RANKS = 2_000_000
_RANK_LINE = re.compile(r"rank\s+([0-9]{1,7})\s*=\s*(\S+)(?:\s+slots?\s*=\s*(\S+))?", re.I)
_RANGE = r"[0-9]{1,4}(-[0-9]{1,4})?"
_SLOT_PART = rf"({_RANGE}:)?({_RANGE}|\*)"
_SLOT = re.compile(rf"{_SLOT_PART}([,;]{_SLOT_PART})*")
_RANK_SYNTAX = "Write a line such as `rank 0=HOST slot=0:0-3` for each rank, counting from 0."


@dataclass(frozen=True)
class Placement:
    #: Each rank's host.
    hosts: Sequence[str]
    #: The scheduler's hosts, in its order. Empty outside a job.
    allocated: Sequence[str] = ()
    #: Each rank's cores, if the user's rank file gave them.
    slots: Sequence[str] = ()

    @cached_property
    def counts(self) -> dict[str, int]:
        """Ranks by host, in the order of the hosts' first ranks."""
        return dict(Counter(self.hosts))

    @cached_property
    def is_in_blocks(self) -> bool:
        """Whether each host's ranks are consecutive."""
        return sum(1 for _ in itertools.groupby(self.hosts)) == len(self.counts)

    @property
    def per_node(self) -> int | None:
        """None unless the hosts take equal blocks of ranks."""
        sizes = set(self.counts.values())
        return sizes.pop() if len(sizes) == 1 and self.is_in_blocks else None

    @property
    def keeps_job_order(self) -> bool:
        used = [name for name in self.allocated if name in self.counts]
        return not self.allocated or used == list(self.counts)


def place_ranks(
    options: LaunchOptions, allocated: list[Host], per_node: int, rack_pattern: str | None
) -> Placement:
    """`per_node` is the ranks per host if neither the flags nor the host list give a count."""
    _refuse_contradictions(options)
    in_job = [host.name for host in allocated]
    if options.rankfile:
        names, slots = _read_rankfile(options.rankfile, in_job)
        known = _resolve_names(list(dict.fromkeys(names)), in_job)
        return Placement([known[name] for name in names], in_job, slots)
    hosts = by_rack(_listed_hosts(options, allocated), rack_pattern)
    if options.nodes and options.nodes > len(hosts):
        raise InputError(
            f"--nodes {options.nodes} asks for more hosts than are available: "
            f"{name_some(host.name for host in hosts)}.",
            fix="Add --submit, run this in a job with that many nodes, or list more hosts with "
            "--hosts or --hostfile.",
        )
    hosts = hosts[: options.nodes]
    known = _resolve_names([host.name for host in hosts], in_job)
    counts: Counter[str] = Counter()
    for host in hosts:
        counts[known[host.name]] += options.per_node or host.ranks or per_node
    if counts.total() > MAX_RANKS:
        raise InputError(
            f"{counts.total():,} ranks are too many. The limit is {MAX_RANKS:,}.",
            fix="Check --per-node, and the counts in the host list.",
        )
    return Placement(list(counts.elements()), in_job)


def _refuse_contradictions(options: LaunchOptions) -> None:
    given = [flag for flag in ("hosts", "hostfile", "rankfile") if getattr(options, flag)]
    if options.rankfile:
        given += [flag for flag in ("nodes", "per_node", "all_cores") if getattr(options, flag)]
    if len(given) > 1:
        flags = " and ".join(f"--{flag.replace('_', '-')}" for flag in given)
        raise InputError(f"{flags} cannot be used together.", fix="Keep one of them.")


def _listed_hosts(options: LaunchOptions, allocated: list[Host]) -> list[Host]:
    if options.hosts:
        return parse_hosts(options.hosts)
    if options.hostfile:
        return read_hostfile(options.hostfile)
    if not allocated and options.dry_run and options.nodes and 1 < options.nodes <= MAX_HOSTS:
        return [Host(f"node{number}") for number in range(1, options.nodes + 1)]
    return allocated or [Host("localhost")]


def _resolve_names(names: list[str], in_job: list[str]) -> dict[str, str]:
    """Maps each name to the scheduler's spelling, or to one that other hosts can reach."""
    spelling = {short_name(name): name for name in in_job} | {name: name for name in in_job}
    here = socket.gethostname()
    known = {}
    for name in names:
        is_loopback = name in ("localhost", "127.0.0.1") and (in_job or len(names) > 1)
        real = here if is_loopback and name not in spelling else name
        known[name] = spelling.get(real) or spelling.get(short_name(real), "") if in_job else real
    if outside := [name for name in names if not known[name]]:
        raise InputError(
            f"This job does not include {name_some(outside)}. Its hosts are {name_some(in_job)}.",
            fix="Name only the job's hosts, or leave the list out to use them all.",
        )
    return known


def _read_rankfile(path: Path, in_job: list[str]) -> tuple[list[str], list[str]]:
    """Open MPI's syntax. `+n2` is the job's third host."""
    entries: dict[int, tuple[str, str]] = {}
    for number, line in enumerate(read_user_text(path, limit=MAX_FILE_BYTES).split("\n"), 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        try:
            if not (entry := _RANK_LINE.fullmatch(text)) or not _SLOT.fullmatch(entry[3] or "*"):
                raise ValueError(f"`{text[:80]}` is not a valid rank file line")
            if int(entry[1]) in entries:
                raise ValueError(f"rank {entry[1]} is listed twice")
            relative = re.fullmatch(r"\+n([0-9]{1,6})", entry[2])
            is_in_job = relative and int(relative[1]) < len(in_job)
            host = in_job[int(relative[1])] if relative and is_in_job else check_name(entry[2])
            entries[int(entry[1])] = (host, entry[3] or "*")
        except ValueError as error:
            raise InputError(f"{path}:{number}: {error}.", fix=_RANK_SYNTAX) from None
    ranks = range(len(entries))
    if missing := [rank for rank in ranks or [0] if rank not in entries]:
        raise InputError(f"{path} has no line for rank {missing[0]}.", fix=_RANK_SYNTAX)
    return [entries[rank][0] for rank in ranks], [entries[rank][1] for rank in ranks]
