"""Draws a plot as SVG, for `bench` and `report`.

A series is one path, not an element for each point, so that ten years of nights stay small.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from xml.etree.ElementTree import Element, SubElement

#: With more points than this, dots would hide a line, and a tooltip is too narrow to hover over.
MOST_DISTINCT_POINTS = 240


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    #: The values that get a label.
    ticks: Mapping[float, str]
    is_log: bool = False

    @classmethod
    def from_zero(cls, highest: float, unit: float = 1, unit_name: str = "") -> Axis:
        """It ends at a round number of units, with at most four ticks above zero."""
        quarter = highest / unit / 4
        power = 10.0 ** math.floor(math.log10(quarter))
        step = next(power * n for n in (1, 2, 2.5, 5, 10) if power * n >= quarter)
        values = [n * step for n in range(math.ceil(quarter * 4 / step) + 1)]
        return cls(0, values[-1] * unit, {v * unit: f"{v:g} {unit_name}".strip() for v in values})

    @classmethod
    def powers_of_ten(cls, values: Collection[float]) -> Axis:
        lowest, highest = (math.floor(math.log10(end(values))) for end in (min, max))
        ticks = {10.0**n: f"{10.0**n:,.{max(-n, 0)}f}" for n in range(lowest, highest + 2)}
        return cls(min(ticks), max(ticks), ticks, is_log=True)

    def fraction(self, value: float) -> float:
        """How far along the axis `value` lies, from 0 to 1."""
        scale = math.log if self.is_log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low) or 1)


@dataclass(frozen=True)
class DataSeries:
    name: str
    colour: str
    #: y by x.
    points: Mapping[int, float]


@dataclass(frozen=True)
class Plot:
    title: str
    kind: Literal["stacked bars", "lines", "dots"]
    x_axis: Axis
    y_axis: Axis
    series: Sequence[DataSeries]
    #: The text that hovering shows, by x. Like a bar, a tooltip's area is one unit of x wide.
    tooltips: Mapping[int, str] = field(default_factory=dict)
    #: The points to circle.
    highlights: Sequence[tuple[int, float]] = ()
    width: int = 480
    height: int = 130

    def draw(self) -> Element:
        """The caller adds the title and the legend. A style sheet may override the colours."""
        svg = Element("svg", {"role": "img", "aria-label": self.title})
        svg.set("viewBox", f"-54 -10 {self.width + 76} {self.height + 32}")
        grid = {"class": "rule", "stroke": "#ddd"}
        for value, label in self.y_axis.ticks.items():
            SubElement(svg, "path", grid, d=f"M0 {self._y(value)}h{self.width}")
            add_text(svg, -7, self._y(value) + 4, label, "end")
        for value, label in self.x_axis.ticks.items():
            SubElement(svg, "path", grid, d=f"M{self._x(value)} {self.height}v4")
            add_text(svg, self._x(value), self.height + 17, label, "middle")
        svg.extend(self._bars() if self.kind == "stacked bars" else self._lines_and_dots())
        ring = {"r": "5", "fill": "none", "stroke": "#e08a00", "stroke-width": "2"}
        for x, y in self.highlights:
            SubElement(svg, "circle", ring, cx=str(self._x(x)), cy=str(self._y(y)))
        area = {"class": "tip", "width": f"{self._x_unit:.2f}", "height": str(self.height)}
        for x, text in self.tooltips.items():
            SubElement(SubElement(svg, "rect", area, x=str(self._x(x - 0.5))), "title").text = text
        return svg

    def _bars(self) -> Iterator[Element]:
        totals: dict[int, float] = defaultdict(float)
        width = round(max(self._x_unit * 0.8, 0.6), 2)
        for series in self.series:
            bars = []
            for x, y in series.points.items():
                bottom, top = self._y(totals[x]), self._y(totals[x] + y)
                totals[x] += y
                if top < bottom:
                    bars.append(f"M{self._x(x) - width / 2:.2f} {bottom}V{top}h{width}V{bottom}z")
            yield Element("path", fill=series.colour, d="".join(bars))

    def _lines_and_dots(self) -> Iterator[Element]:
        line = {"fill": "none", "stroke-width": "1.2", "stroke-linejoin": "round"}
        dots = {"stroke-width": "4.5", "stroke-linecap": "round"}
        for series in self.series:
            points = [f"{self._x(x)},{self._y(y)}" for x, y in series.points.items()]
            if self.kind == "lines":
                yield Element("polyline", line, stroke=series.colour, points=" ".join(points))
            if self.kind == "dots" or len(points) <= MOST_DISTINCT_POINTS:
                path = "".join(f"M{point}h0" for point in points)
                yield Element("path", dots, stroke=series.colour, d=path)

    @property
    def _x_unit(self) -> float:
        return self.width / (self.x_axis.high - self.x_axis.low or 1)

    def _x(self, value: float) -> float:
        return round(self.width * self.x_axis.fraction(value), 2)

    def _y(self, value: float) -> float:
        return round(self.height * (1 - self.y_axis.fraction(value)), 1)


def add_text(parent: Element, x: float, y: float, text: str, anchor: str = "start") -> Element:
    element = SubElement(parent, "text", {"text-anchor": anchor}, x=f"{x:g}", y=f"{y:g}")
    element.text = text
    return element
