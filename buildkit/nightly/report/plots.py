"""The report's plots. The x axis of each is a site's nights and builds, evenly spaced."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from buildkit.nightly.report.history import HistoryEntry
from buildkit.plot import MOST_DISTINCT_POINTS, Axis, DataSeries, Plot

#: All other steps are drawn as one.
_STEPS = ("fetch", "configure", "compile", "install", "smoke")
_COLOURS = ("#2f7ed0", "#e69f00", "#6b5bb5", "#1fa58a", "#d978a8", "#98a2b0")
_TIME_UNITS = ((3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"))


def _time_unit(seconds: float) -> tuple[float, str]:
    return next((unit for unit in _TIME_UNITS if seconds >= 2 * unit[0]), _TIME_UNITS[-1])


def time_text(seconds: float) -> str:
    size, name = _time_unit(seconds)
    return f"{float(f'{seconds / size:.3g}'):g} {name}"


def bytes_text(size: int) -> str:
    return f"{size >> 20} MiB" if size and not size % (1 << 20) else f"{size:,} B"


def _date_axis(entries: Sequence[HistoryEntry]) -> Axis:
    slots = max(len(entries), 12)
    is_long = (entries[-1].night.started - entries[0].night.started).days > 300
    labels: dict[float, str] = {
        x: entries[x].night.started.astimezone().strftime("%b %Y" if is_long else "%-d %b")
        for x in range(0, len(entries), math.ceil(slots * 3 / 16))
    }
    return Axis(-0.5, slots - 0.5, labels)


def _tooltips(entries: Sequence[HistoryEntry], texts: Mapping[int, str]) -> dict[int, str]:
    if len(entries) > MOST_DISTINCT_POINTS:
        return {}
    return {x: f"{entries[x].night.started.astimezone():%F %R}\n{texts[x]}" for x in texts}


def step_times(entries: Sequence[HistoryEntry]) -> Plot | None:
    times: dict[str, dict[int, float]] = {name: defaultdict(float) for name in (*_STEPS, "other")}
    worked = defaultdict(list)
    for x, entry in enumerate(entries):
        for step in entry.night.steps:
            times.get(step.name, times["other"])[x] += step.seconds
            if step.seconds >= 0.1:
                worked[x].append(f"{step.name}: {time_text(step.seconds)}")
    highest = max((sum(step.seconds for step in e.night.steps) for e in entries), default=0)
    if highest <= 0:
        return None
    y_axis = Axis.from_zero(highest, *_time_unit(highest))
    series = [
        DataSeries(name, colour, seconds)
        for (name, seconds), colour in zip(times.items(), _COLOURS, strict=True)
        if any(seconds.values())
    ]
    tooltips = _tooltips(entries, {x: "\n".join(lines) for x, lines in worked.items()})
    return Plot("Step times", "stacked bars", _date_axis(entries), y_axis, series, tooltips)


def cache_hits(entries: Sequence[HistoryEntry]) -> Plot | None:
    rates, texts = {}, {}
    for x, entry in enumerate(entries):
        uses = [step.cache for step in entry.night.steps if step.cache]
        hits = sum(use.hits for use in uses)
        if total := hits + sum(use.misses for use in uses):
            rates[x], texts[x] = 100 * hits / total, f"{hits:,} of {total:,} compiles"
    if not rates:
        return None
    y_axis, series = Axis.from_zero(100, unit_name="%"), [DataSeries("", _COLOURS[0], rates)]
    tooltips = _tooltips(entries, texts)
    return Plot("Compiler cache hit rate", "dots", _date_axis(entries), y_axis, series, tooltips)


def allreduces(entries: Sequence[HistoryEntry]) -> list[Plot]:
    """One plot for each size, with a line for each device and placement."""
    by_size: dict[int, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for x, entry in enumerate(entries):
        if timed := entry.night.allreduce:
            for size, seconds in timed.seconds.items():
                if 0 < seconds < math.inf:
                    by_size[size][f"{timed.device}, {timed.placement}"][x] = seconds
    return [_allreduce(entries, size, by_size[size]) for size in sorted(by_size)]


def _allreduce(
    entries: Sequence[HistoryEntry], size: int, lines: dict[str, dict[int, float]]
) -> Plot:
    points = [point for line in lines.values() for point in line.items()]
    highest = max(seconds for _, seconds in points)
    return Plot(
        f"Allreduce of {bytes_text(size)}",
        "lines",
        _date_axis(entries),
        Axis.from_zero(highest, *_time_unit(highest)),
        list(map(DataSeries, lines, itertools.cycle(_COLOURS), lines.values())),
        _tooltips(entries, {x: time_text(seconds) for x, seconds in points}),
        [(x, y) for x, y in points if any(s.size == size for s in entries[x].night.slowdowns)],
    )
