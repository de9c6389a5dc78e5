"""Dividing a host's cores among its ranks, and the rank file that says how."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from buildkit.launch.options import LaunchOptions
from buildkit.launch.placement import Placement

ALL_CORES = "*"


@dataclass(frozen=True)
class CoreLayout:
    """The cores that a job has on a host, numbered from 0, socket by socket."""

    #: Each socket's cores.
    sockets: tuple[tuple[int, ...], ...]
    #: For each GPU, the cores nearest to it. Empty where that is not known.
    near: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def counted(cls, socket_of_core: Sequence[int], near: Sequence[Sequence[int]]) -> CoreLayout:
        groups = itertools.groupby(range(len(socket_of_core)), socket_of_core.__getitem__)
        return cls(tuple(tuple(cores) for _, cores in groups), tuple(map(tuple, near)))

    @property
    def cores(self) -> list[int]:
        return [core for socket in self.sockets for core in socket]

    def overridden(self, options: LaunchOptions) -> CoreLayout:
        """Applies the user's socket, core and GPU counts. Lower counts drop the last ones."""
        sockets = options.sockets or len(self.sockets)
        cores = options.cores or max(1, len(self.cores) // max(sockets, len(self.sockets)))
        if sockets <= len(self.sockets) and cores <= max(map(len, self.sockets)):
            kept = tuple(socket[: options.cores] for socket in self.sockets[:sockets])
            layout = replace(self, sockets=kept)
        else:
            socket_of_core = [number // cores for number in range(sockets * cores)]
            layout = CoreLayout.counted(socket_of_core, [() for _ in self.near])
        gpus = options.gpus or len(layout.near)
        return replace(layout, near=(*layout.near, *[()] * gpus)[:gpus])

    def __str__(self) -> str:
        counts = {"GPU": len(self.near), "socket": len(self.sockets), "core": len(self.cores)}
        return ", ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n)


@functools.cache
def divide_cores(core_layout: CoreLayout, ranks: int) -> tuple[str, ...]:
    """Gives each local rank an equal share of the cores, preferring those near its GPU."""
    free = core_layout.cores
    share = len(free) // ranks
    if not share:
        return (ALL_CORES,) * ranks
    taken: list[list[int]] = []
    for rank in range(ranks):
        near = core_layout.near[rank % len(core_layout.near)] if core_layout.near else ()
        wanted = near or core_layout.sockets[rank * len(core_layout.sockets) // ranks]
        taken.append([core for core in free if core in wanted][:share])
        free = [core for core in free if core not in taken[-1]]
    for cores in taken:
        lacking = share - len(cores)
        cores += free[:lacking]
        del free[:lacking]
    return tuple(_as_ranges(sorted(cores)) for cores in taken)


def _as_ranges(numbers: list[int]) -> str:
    steps = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in steps]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def rankfile_text(placement: Placement, layouts: Mapping[str, CoreLayout]) -> str:
    """In Open MPI's syntax. A host without a layout gives each rank all its cores.

    Lines are padded to one length, so that a rank finds its own without reading the others.
    """
    counts = placement.counts
    shares = {host: divide_cores(layouts[host], counts[host]) for host in counts if host in layouts}
    placed: Counter[str] = Counter()
    lines = []
    for rank, host in enumerate(placement.hosts):
        slot = shares[host][placed[host]] if host in shares else ALL_CORES
        slot = placement.slots[rank] if placement.slots else slot
        lines.append(f"rank {rank}={host} slot={slot}  # of {counts[host]} there")
        placed[host] += 1
    width = max(map(len, lines))
    return "".join(line.ljust(width) + "\n" for line in lines)
