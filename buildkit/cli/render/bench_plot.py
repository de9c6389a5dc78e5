"""Latency and bus bandwidth against size, a row for each operation, as a self-contained SVG."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from buildkit.bench.benchmark import Measurement
from buildkit.cli.render.output import size_text
from buildkit.plot import Axis, DataSeries, Plot, add_text

_CELL_WIDTH, _CELL_HEIGHT, _LEGEND_ROW, _LEGEND_COLUMNS = 476, 238, 18, 4
#: Okabe and Ito's, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")


def bandwidth_plot(measurements: Sequence[Measurement]) -> str:
    timed = [one for one in measurements if one.latency and one.bus_bandwidth]
    colours = dict(zip(dict.fromkeys(one.series for one in timed), itertools.cycle(_COLOURS)))
    plots = list(_plots(timed, colours))
    top = _LEGEND_ROW * (math.ceil(len(colours) / _LEGEND_COLUMNS) + 2)
    svg = Element(
        "svg",
        {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "11"},
        width=str(2 * _CELL_WIDTH),
        height=str(top + _CELL_HEIGHT * len(plots) // 2),
    )
    SubElement(svg, "rect", width="100%", height="100%", fill="white")
    if not timed:
        add_text(svg, 68, _LEGEND_ROW, "No message was timed.")
    for index, (series, colour) in enumerate(colours.items()):
        x, y = 68 + index % _LEGEND_COLUMNS * 200, _LEGEND_ROW * (index // _LEGEND_COLUMNS + 1)
        SubElement(svg, "rect", x=str(x), y=str(y - 6), width="16", height="4", fill=colour)
        add_text(svg, x + 22, y, series)
    for index, plot in enumerate(plots):
        x, y = index % 2 * _CELL_WIDTH, top + index // 2 * _CELL_HEIGHT
        add_text(svg, x + _CELL_WIDTH / 2, y, plot.title, "middle").set("font-size", "13")
        svg.append(cell := plot.draw())
        cell.attrib.update(x=str(x + 14), y=str(y), width="440", height="202", overflow="visible")
    return tostring(svg, encoding="unicode") + "\n"


def _plots(timed: Sequence[Measurement], colours: Mapping[str, str]) -> Iterator[Plot]:
    for operation in dict.fromkeys(one.operation for one in timed):
        own = [one for one in timed if one.operation == operation]
        sizes = sorted({one.bytes for one in own})
        labelled = sizes[:: -math.ceil(len(sizes) / 6)]
        x_axis = Axis(sizes[0], sizes[-1], {s: size_text(s) for s in labelled}, is_log=True)
        latencies = [(one.latency or 0) * 1e6 for one in own]
        bandwidths = [(one.bus_bandwidth or 0) / 1e9 for one in own]
        for title, values, y_axis in (
            ("latency, \N{MICRO SIGN}s", latencies, Axis.powers_of_ten(latencies)),
            ("bus bandwidth, GB/s", bandwidths, Axis.from_zero(max(bandwidths))),
        ):
            points: dict[str, dict[int, float]] = {}
            for one, value in zip(own, values, strict=True):
                points.setdefault(one.series, {})[one.bytes] = value
            series = [DataSeries(name, colours[name], points[name]) for name in points]
            yield Plot(
                f"{operation}: {title}", "lines", x_axis, y_axis, series, width=364, height=170
            )
