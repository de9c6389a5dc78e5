"""Latency and bus bandwidth against size, a row for each operation, as a self-contained SVG."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, SubElement, tostring

from buildkit.cli.render.output import size_text

if TYPE_CHECKING:
    from buildkit.bench.benchmark import Measurement

_WIDTH, _HEIGHT, _MARGIN, _LEGEND_ROW, _LEGEND_COLUMNS = 340, 170, 68, 18, 4
#: Okabe and Ito's, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")


def bandwidth_plot(measurements: Sequence[Measurement]) -> str:
    points = [point for point in measurements if point.latency and point.bus_bandwidth]
    operations = list(dict.fromkeys(point.operation for point in points))
    colours = dict(zip(dict.fromkeys(p.series for p in points), itertools.cycle(_COLOURS)))
    cell_width, cell_height = _WIDTH + 2 * _MARGIN, _HEIGHT + _MARGIN
    top = _LEGEND_ROW * (math.ceil(len(colours) / _LEGEND_COLUMNS) + 2)
    svg = Element(
        "svg",
        {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "11"},
        width=str(2 * cell_width),
        height=str(top + cell_height * len(operations)),
    )
    SubElement(svg, "rect", width="100%", height="100%", fill="white")
    if not points:
        _text(svg, _MARGIN, _LEGEND_ROW, "No message was timed.", "start")
    for index, (series, colour) in enumerate(colours.items()):
        row, column = divmod(index, _LEGEND_COLUMNS)
        x, y = _MARGIN + column * 200, _LEGEND_ROW * (row + 1)
        SubElement(svg, "rect", x=str(x), y=str(y - 6), width="16", height="4", fill=colour)
        _text(svg, x + 22, y, series, "start")
    for row, operation in enumerate(operations):
        own = [point for point in points if point.operation == operation]
        for column, (title, value, axis) in enumerate(_PANELS):
            corner = f"translate({column * cell_width + _MARGIN},{top + row * cell_height + 15})"
            panel = SubElement(svg, "g", transform=corner)
            _text(panel, _WIDTH / 2, -12, f"{operation}: {title}", "middle").set("font-size", "13")
            _draw(panel, [(p.series, p.bytes, value(p)) for p in own], axis, colours)
    return tostring(svg, encoding="unicode") + "\n"


#: Given the values: the round levels that enclose them, and the scale that spaces those evenly.
_Axis = Callable[[Sequence[float]], tuple[list[float], Callable[[float], float]]]


def _decades(values: Sequence[float]) -> tuple[list[float], Callable[[float], float]]:
    lowest, highest = (math.floor(math.log10(end(values))) for end in (min, max))
    return [10.0**power for power in range(lowest, highest + 2)], math.log10


def _from_zero(values: Sequence[float]) -> tuple[list[float], Callable[[float], float]]:
    unit = 10.0 ** math.floor(math.log10(max(values) / 5))
    step = next(n * unit for n in (1, 2, 5, 10, 20) if 5 * n * unit >= max(values))
    return [n * step for n in range(math.ceil(max(values) / step) + 1)], float


_PANELS: list[tuple[str, Callable[[Measurement], float], _Axis]] = [
    ("latency, \N{MICRO SIGN}s", lambda point: (point.latency or 0) * 1e6, _decades),
    ("bus bandwidth, GB/s", lambda point: (point.bus_bandwidth or 0) / 1e9, _from_zero),
]


def _draw(
    panel: Element, points: Sequence[tuple[str, int, float]], axis: _Axis, colours: dict[str, str]
) -> None:
    sizes = sorted({size for _, size, _ in points})
    levels, scale = axis([value for _, _, value in points])

    def x(size: int) -> float:
        return _WIDTH * math.log(size / sizes[0]) / (math.log(sizes[-1] / sizes[0]) or 1)

    def y(value: float) -> float:
        return _HEIGHT * (scale(levels[-1]) - scale(value)) / (scale(levels[-1]) - scale(levels[0]))

    for level in levels:
        SubElement(panel, "path", d=f"M0 {y(level):.1f}H{_WIDTH}", stroke="#ddd")
        _text(panel, -6, y(level) + 4, f"{level:,.0f}" if level >= 10 else f"{level:.3g}", "end")
    for size in sizes[:: -math.ceil(len(sizes) / 6)]:
        _text(panel, x(size), _HEIGHT + 16, size_text(size), "middle")
    for series, colour in colours.items():
        layout = [(f"{x(size):.1f}", f"{y(v):.1f}") for name, size, v in points if name == series]
        style = {"fill": "none", "stroke": colour, "stroke-width": "2"}
        SubElement(panel, "polyline", style, points=" ".join(map(",".join, layout)))
        for cx, cy in layout:
            SubElement(panel, "circle", cx=cx, cy=cy, r="2.5", fill=colour)


def _text(parent: Element, x: float, y: float, text: str, anchor: str) -> Element:
    element = SubElement(parent, "text", {"text-anchor": anchor}, x=f"{x:.1f}", y=f"{y:.1f}")
    element.text = text
    return element
