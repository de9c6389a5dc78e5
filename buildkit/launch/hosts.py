"""Lists of hosts, in the syntax of any MPI or scheduler."""

from __future__ import annotations

import itertools
import math
import re
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import read_user_text
from buildkit.schedulers import SCHEDULERS
from buildkit.schedulers.allocation import Allocation

MAX_HOSTS = 100_000
#: With repeats: PBS writes a line for each core.
_MAX_ENTRIES = 1_000_000
MAX_FILE_BYTES = 32 * 1024 * 1024
#: A host name or an IPv4 address. Other numbers, such as 2.0, would resolve as addresses.
_NAME = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}|(?![0-9.]+$)[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
_COUNT_KEYS = ("slots", "cpu", "count", "np", "ncpus")
_LIMIT_KEYS = ("max_slots", "max-slots", "slots_max", "slots-max")
#: A host with its count and attributes. A comma ends it, unless in brackets or before a count.
_ENTRY = re.compile(r"(?:\[[^\[\]]*\]|[,;](?=\s*\d+\s*(?:$|[,;]))|[^,;])+")
_SYNTAX = "Write one host a line, as NAME, NAME:RANKS or NAME slots=RANKS; n[01-04] names several."


@dataclass(frozen=True)
class Host:
    name: str
    #: None where the list does not say.
    ranks: int | None = None
    aisle: str = ""
    rack: str = ""


class _TooManyError(ValueError):
    pass


def check_name(name: str) -> str:
    """Names reach ssh and the launcher, so none may look like an option or hold shell syntax."""
    if not _NAME.fullmatch(name):
        raise ValueError(f"`{name[:80]}` is not a host's name")
    return name


def expand_ranges(pattern: str) -> list[str]:
    """`n[01-02,7]` gives n01, n02 and n7."""
    parts = re.split(r"\[([^\[\]]*)\]", pattern)
    texts, groups = parts[::2], [_spans(ranges) for ranges in parts[1::2]]
    if math.prod(sum(len(span) for span, _ in spans) for spans in groups) > MAX_HOSTS:
        raise _TooManyError(f"`{pattern[:80]}` is more than {MAX_HOSTS:,} hosts")
    numbers = ([str(n).zfill(width) for span, width in spans for n in span] for spans in groups)
    return [
        check_name("".join(map(str.__add__, texts, (*chosen, ""))))
        for chosen in itertools.product(*numbers)
    ]


def _spans(ranges: str) -> list[tuple[range, int]]:
    """Parses `01-04,7` into ranges, each with the width to pad its numbers to."""
    spans = []
    for item in ranges.split(","):
        bounds = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", item)
        if not bounds or not (span := range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)):
            raise ValueError(f"`[{ranges[:80]}]` is not a rising range of numbers")
        spans.append((span, len(bounds[1])))
    return spans


def _parse_entry(entry: str) -> list[Host]:
    entry = re.sub(r" ?([=:]) ?", r"\1", " ".join(entry.split()))
    first, *words = re.sub(r"[,;](?![^\[]*\])", " ", entry).split()
    pattern, colon, rest = first.partition(":")
    attributes = {key.lower(): value for key, _, value in (w.partition("=") for w in words)}
    counts = [attributes[key] for key in (*_COUNT_KEYS, *_LIMIT_KEYS) if key in attributes]
    if (colon or (words and "=" in words[0])) and (stray := [w for w in words if "=" not in w]):
        raise ValueError(f"`{stray[0][:80]}` needs a line of its own")
    if colon:
        counts.insert(0, rest.partition(":")[0])  # mpirun_rsh writes HOST:COUNT:ADAPTER.
    elif words and "=" not in words[0]:
        counts.insert(0, words[0])  # LSF and Grid Engine write HOST COUNT.
    elif strange := [key for key in attributes if key.startswith("slot") and not counts]:
        raise ValueError(f"`{strange[0]}` is not `slots`")
    if counts and not re.fullmatch(r"0*[1-9][0-9]{0,3}", counts[0]):
        raise ValueError(f"`{counts[0][:80]}` is not a number of ranks from 1 to 9999")
    ranks = int(counts[0]) if counts else None
    aisle, rack = attributes.get("aisle", ""), attributes.get("rack", "")
    return [Host(name, ranks, aisle, rack) for name in expand_ranges(pattern)]


def _parse(lines: Iterable[tuple[str, str]], source: str) -> list[Host]:
    hosts: list[Host] = []
    names: set[str] = set()
    for where, line in lines:
        try:
            for entry in _ENTRY.findall(line.partition("#")[0].replace('"', "")):
                found = _parse_entry(entry) if entry.strip(" \t\xa0,;") else []
                hosts += found
                names.update(host.name for host in found)
                if len(names) > MAX_HOSTS or len(hosts) > _MAX_ENTRIES:
                    limits = f"{MAX_HOSTS:,} hosts, or {_MAX_ENTRIES:,} with repeats"
                    raise _TooManyError(f"the list has more than {limits}")
        except ValueError as error:
            is_long = isinstance(error, _TooManyError)
            fix = "Check its ranges for a digit too many." if is_long else _SYNTAX
            raise InputError(f"{where}: {error}.", fix=fix) from None
    if not hosts:
        raise InputError(f"{source} names no host.", fix=_SYNTAX)
    return _merged(hosts)


def _merged(hosts: list[Host]) -> list[Host]:
    """Merges repeated hosts. If a name without a count repeats, each such entry is one rank."""
    bare = [host.name.lower() for host in hosts if host.ranks is None]
    each = 1 if len(set(bare)) < len(bare) else None
    merged: dict[str, Host] = {}
    for host in hosts:
        if earlier := merged.get(host.name.lower()):
            host = replace(earlier, ranks=(earlier.ranks or 1) + (host.ranks or 1))
        elif each and not host.ranks:
            host = replace(host, ranks=each)
        merged[host.name.lower()] = host
    return list(merged.values())


def parse_hosts(text: str, source: str = "--hosts") -> list[Host]:
    # On a command line, blanks separate hosts too, as in "$(scontrol show hostnames)".
    return _parse([(source, re.sub(r"\s+(?=[A-Za-z][^\s=,]*(?:$|[\s,])|-)", ",", text))], source)


def read_hostfile(path: Path) -> list[Host]:
    lines = read_user_text(path, limit=MAX_FILE_BYTES).split("\n")
    return _parse(((f"{path}:{number}", line) for number, line in enumerate(lines, 1)), str(path))


def allocated_hosts(allocation: Allocation, environ: Mapping[str, str]) -> list[Host]:
    """Drops the counts, because a scheduler counts cores and a launch needs a rank per GPU."""
    nodes = SCHEDULERS[allocation.scheduler].node_list(environ)
    hosts = read_hostfile(nodes) if isinstance(nodes, Path) else parse_hosts(*nodes)
    return [Host(host.name) for host in hosts]


def by_rack(hosts: list[Host], rack_pattern: str | None) -> list[Host]:
    """Brings each aisle's and rack's hosts together, and otherwise keeps their order."""
    aisles: dict[str, dict[str, list[Host]]] = {}
    for host in hosts:
        match = re.search(rack_pattern, host.name) if rack_pattern else None
        rack = host.rack or (match[0] if match else "")
        aisles.setdefault(host.aisle, {}).setdefault(rack, []).append(host)
    return [host for racks in aisles.values() for rack in racks.values() for host in rack]


def short_name(name: str) -> str:
    return name if name.replace(".", "").isdigit() else name.partition(".")[0].lower()


def is_this_host(name: str) -> bool:
    return short_name(name) in ("localhost", "127.0.0.1", short_name(socket.gethostname()))


def name_some(names: Iterable[str], limit: int = 8) -> str:
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more
