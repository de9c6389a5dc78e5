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
_NAME = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}|(?![0-9.-]+$)[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
_COUNT_KEY = re.compile(r"slots|cpu|count|np|ncpus")
_LIMIT_KEY = re.compile(r"max[-_](slots|cpu|count)|(slots|cpu|count)[-_]max")
#: Blanks, commas, PBS's + and LSF's colon separate words, but not within a range of hosts or CPUs.
_WORD = re.compile(r"([ ,;+:]*)((?:\[[^\[\]]*\]|/[0-9,-]*[0-9]|:(?![0-9]+\*)|[^ ,;+:])+)")
#: LSF's 4*NAME, Hydra's NAME:4, Slurm's NAME*4, and PBS's NAME/0*4 or NAME/0-3.
_HOST = re.compile(r"(?:([0-9]+)\*)?([^:*/]*)(?:(?:/[0-9]+)?[:*](.*)|/([0-9,-]+))?")
#: Grid Engine's HOST COUNT QUEUE PROCESSORS.
_GRID_ENGINE = re.compile(r"(\S+ [0-9]+) (\S+@\S+( [0-9,:-]+)?|\S+ (UNDEFINED|<NULL>))")
_HEADER = re.compile(
    r"(?i)((exec_?)?(host|node|machine|server)_?(name|list|file)?s?|name)\b(?![-.[])"
)
_KNOWN_HEADER = re.compile(r"NODELIST|HOSTNAMES|EXEC_HOST|(?i:\w+[ ,;]+(slots|ranks|count|np))")
_TOTAL = re.compile(r"(?i)((grand |sub-?)?totals?|sum):?[ ,;]*[0-9]+")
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


def _count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,3}", text):
        raise ValueError(f"`{text[:80]}` is not a number of ranks from 1 to 9999")
    return int(text)


def _host(word: str, later: list[str]) -> Host:
    """`later` has the count and the attributes that follow the word. The name may hold ranges."""
    if not (found := _HOST.fullmatch(word)):
        raise ValueError(f"`{word[:80]}` is not a host's name")
    counts = [text for text in found.group(1, 3) if text is not None]
    counts += [str(sum(len(span) for span, _ in _spans(found[4])))] if found[4] else []
    limits, place = [], {}
    for key, equals, value in (text.partition("=") for text in later):
        if not equals or _COUNT_KEY.fullmatch(key.lower()):
            counts.append(value if equals else key)
        elif _LIMIT_KEY.fullmatch(key.lower()):
            limits.append(_count(value))
        elif key.lower() in ("aisle", "rack"):
            place[key.lower()] = value
        else:
            raise ValueError(
                f"`{key[:80]}=` is not supported, only slots, max_slots, rack and aisle"
            )
    ranks, *others = [*map(_count, counts)] or limits or [0]
    if others or ranks > min(limits, default=ranks):
        raise ValueError(f"`{' '.join([word, *later])[:80]}` has counts that contradict each other")
    return Host(found[2], ranks or None, place.get("aisle", ""), place.get("rack", ""))


def _parse_line(line: str, *, is_alone: bool, is_file: bool) -> list[Host]:
    if grid_engine := _GRID_ENGINE.fullmatch(line):
        line = grid_engine[1]
    entries: list[tuple[str, str, list[str]]] = []
    for separator, word in _WORD.findall(re.sub(r" ?([=:]) ?", r"\1", line)):
        if entries and re.fullmatch(r"\w[\w-]*=.*|[0-9]+", word):
            entries[-1][2].append(word)
        else:
            entries.append((separator, word, []))
    hosts = [_host(word, later) for _, word, later in entries]
    # So that a title, a node's state or a third column is not taken for a host.
    is_pairs = all(len(later) == 1 and later[0].isdigit() for _, _, later in entries)
    has_fields = any(later for _, _, later in entries) and not is_pairs
    is_names = is_alone and not any(host.ranks for host in hosts)
    for (separator, word, _), host in zip(entries[1:], hosts[1:], strict=True):
        is_stray = not separator.strip() and not (host.ranks or is_names or "[" in word)
        if is_file and (has_fields or is_stray):
            raise ValueError(f"`{word[:80]}` is not a count. If it is a host, give it a line")
    return hosts


def _parse(lines: Iterable[tuple[str, str]], source: str, *, is_file: bool) -> list[Host]:
    cleaned = ((at, re.split("#|(?<!:)//", line)[0].replace('"', "").split()) for at, line in lines)
    filled = [(at, line) for at, words in cleaned if (line := " ".join(words).strip(" ,;"))]
    hosts: list[Host] = []
    names: set[str] = set()
    has_counts = False
    for where, line in filled:
        try:
            is_header = is_file and _HEADER.match(line) and not re.search("[0-9]", line)
            is_known = is_header and _KNOWN_HEADER.fullmatch(line)
            if is_known and not hosts:
                has_counts = not line.replace("_", "").isalpha()
                continue
            if is_known or (is_header and not hosts):
                raise ValueError(f"`{line[:80]}` looks like a header. If it is, put # before it")
            if is_file and hosts and _TOTAL.fullmatch(line):
                raise ValueError(f"`{line[:80]}` looks like a sum. If it is, put # before it")
            for entry in _parse_line(line, is_alone=len(filled) == 1, is_file=is_file):
                if has_counts and not entry.ranks:
                    raise ValueError(f"`{line[:80]}` lacks the count that the header promises")
                found = expand_ranges(entry.name)
                hosts += (Host(name, entry.ranks, entry.aisle, entry.rack) for name in found)
                names.update(found)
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
    return _parse(((source, line) for line in text.split("\n")), source, is_file=False)


def read_hostfile(path: Path) -> list[Host]:
    lines = enumerate(read_user_text(path, limit=MAX_FILE_BYTES).split("\n"), 1)
    return _parse(((f"{path}:{number}", line) for number, line in lines), str(path), is_file=True)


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
