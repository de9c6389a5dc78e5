"""The geometry of the page's plots. Along each stand a site's entries, evenly spaced."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from buildkit.nightly.report.history import Entry

WIDTH, HEIGHT = 480, 130
#: With more entries than this, single ones are too narrow to point at.
_MOST_TO_POINT_AT = 240
#: In the order of their colours. All other steps are drawn as one.
_STEPS = ("fetch", "configure", "compile", "install", "smoke")
_COLOURS = len(_STEPS) + 1
_TIME_UNITS = ((3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"))


@dataclass(frozen=True)
class Series:
    name: str
    colour: int
    #: SVG path data, to be filled or stroked.
    bars: str = ""
    line: str = ""
    dots: str = ""


@dataclass
class Plot:
    title: str
    #: Each position with its label.
    y_ticks: list[tuple[float, str]]
    x_ticks: list[tuple[float, str]]
    #: Each entry's left edge, and what pointing at it shows.
    tips: list[tuple[float, str]]
    slot: float
    series: list[Series] = field(default_factory=list)
    #: Where a point is ringed, as slower than its history.
    rings: list[tuple[float, float]] = field(default_factory=list)


def _unit(seconds: float) -> tuple[float, str]:
    return next((unit for unit in _TIME_UNITS if seconds >= 2 * unit[0]), _TIME_UNITS[-1])


def time_text(seconds: float) -> str:
    size, name = _unit(seconds)
    return f"{float(f'{seconds / size:.3g}'):g} {name}"


def bytes_text(size: int) -> str:
    return f"{size >> 20} MiB" if size and not size % (1 << 20) else f"{size:,} B"


class _Frame:
    """Axes from 0 to a round number at or above `highest`."""

    def __init__(self, entries: Sequence[Entry], highest: float, unit: tuple[float, str]) -> None:
        self._entries, self._unit = entries, unit
        self.slot = WIDTH / max(len(entries), 12)
        quarter = highest / unit[0] / 4
        power: float = 10 ** math.floor(math.log10(quarter))
        self._step = next(power * n for n in (1, 2, 2.5, 5, 10) if power * n >= quarter)
        self._steps = math.ceil(quarter * 4 / self._step)

    def x(self, index: int) -> float:
        return round((index + 0.5) * self.slot, 2)

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - value / (self._steps * self._step * self._unit[0])), 1)

    def plot(self, title: str, describe: Callable[[Entry], str]) -> Plot:
        entries, (size, name) = self._entries, self._unit
        values = [n * self._step for n in range(self._steps + 1)]
        is_long = (entries[-1].night.started - entries[0].night.started).days > 300
        every = math.ceil(90 / self.slot)
        dated = [(n, entries[n].night.started.astimezone()) for n in range(0, len(entries), every)]
        pointed = enumerate(entries if len(entries) <= _MOST_TO_POINT_AT else ())
        return Plot(
            title,
            [(self.y(value * size), f"{value:g} {name}") for value in values],
            [(self.x(n), f"{day:%b %Y}" if is_long else f"{day:%-d %b}") for n, day in dated],
            [
                (round(n * self.slot, 2), f"{entry.night.started.astimezone():%F %R}\n{text}")
                for n, entry in pointed
                if (text := describe(entry))
            ],
            round(self.slot, 2),
        )

    def points(self, name: str, colour: int, values: dict[int, float], *, joined: bool) -> Series:
        layout = [f"{self.x(index)} {self.y(value)}" for index, value in values.items()]
        has_dots = not joined or len(values) <= _MOST_TO_POINT_AT
        dots = "".join(f"M{place}h0" for place in layout) if has_dots else ""
        return Series(name, colour, line="M" + "L".join(layout) if joined else "", dots=dots)


def step_times(entries: Sequence[Entry]) -> Plot | None:
    times: list[dict[str, float]] = [defaultdict(float) for _ in entries]
    for entry, own in zip(entries, times, strict=True):
        for step in entry.night.steps:
            own[step.name if step.name in _STEPS else "other"] += step.seconds
    if (highest := max((sum(own.values()) for own in times), default=0)) <= 0:
        return None
    frame = _Frame(entries, highest, _unit(highest))
    plot = frame.plot("Step times", _describe_steps)
    floors, width = [0.0] * len(entries), round(max(frame.slot * 0.8, 0.6), 2)
    for colour, name in enumerate([*_STEPS, "other"]):
        bars = []
        for index, own in enumerate(times):
            if not own[name]:
                continue
            bottom, top = frame.y(floors[index]), frame.y(floors[index] + own[name])
            floors[index] += own[name]
            if top < bottom:
                bars.append(f"M{frame.x(index) - width / 2:.2f} {bottom}V{top}h{width}V{bottom}z")
        plot.series += [Series(name, colour, bars="".join(bars))] if bars else []
    return plot


def _describe_steps(entry: Entry) -> str:
    worked = (step for step in entry.night.steps if step.seconds >= 0.1)
    return "\n".join(f"{step.name}: {time_text(step.seconds)}" for step in worked)


def _compiles(entry: Entry) -> tuple[int, int]:
    """How many the cache answered, and how many there were."""
    uses = [step.cache for step in entry.night.steps if step.cache]
    return sum(use.hits for use in uses), sum(use.hits + use.misses for use in uses)


def cache_hits(entries: Sequence[Entry]) -> Plot | None:
    counts = enumerate(map(_compiles, entries))
    if not (rates := {index: 100 * hits / total for index, (hits, total) in counts if total}):
        return None

    def describe(entry: Entry) -> str:
        hits, total = _compiles(entry)
        return f"{hits:,} of {total:,} compiles" if total else ""

    frame = _Frame(entries, 100, (1, "%"))
    plot = frame.plot("Compiler cache hit rate", describe)
    plot.series.append(frame.points("", 0, rates, joined=False))
    return plot


def allreduces(entries: Sequence[Entry]) -> list[Plot]:
    """One for each size, with a line for each device and placement."""
    by_size: dict[int, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for index, entry in enumerate(entries):
        if timed := entry.night.allreduce:
            for size, seconds in timed.seconds.items():
                if 0 < seconds < math.inf:
                    by_size[size][f"{timed.device}, {timed.placement}"][index] = seconds
    return [_allreduce(entries, size, by_size[size]) for size in sorted(by_size)]


def _allreduce(entries: Sequence[Entry], size: int, lines: dict[str, dict[int, float]]) -> Plot:
    def describe(entry: Entry) -> str:
        timed = entry.night.allreduce
        return time_text(timed.seconds[size]) if timed and size in timed.seconds else ""

    highest = max(max(values.values()) for values in lines.values())
    frame = _Frame(entries, highest, _unit(highest))
    plot = frame.plot(f"Allreduce of {bytes_text(size)}", describe)
    for number, (name, values) in enumerate(lines.items()):
        plot.series.append(frame.points(name, number % _COLOURS, values, joined=True))
        plot.rings += [
            (frame.x(index), frame.y(seconds))
            for index, seconds in values.items()
            if any(slow.size == size for slow in entries[index].night.slowdowns)
        ]
    return plot
