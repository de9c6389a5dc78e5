"""The tables of `bench` and `smoke --full`."""

import json
from collections.abc import Sequence

from buildkit.bench.benchmark import AlgorithmResult, Measurement
from buildkit.bench.cell import Cell
from buildkit.bench.sessions import Tuning
from buildkit.cli.render.output import console, print_rows, size_text


def print_matrix(cells: Sequence[Cell]) -> None:
    dtypes = list(dict.fromkeys(cell.dtype for cell in cells))
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for cell in cells:
        rows.setdefault((cell.operation, cell.device), {})[cell.dtype] = cell.status
    body = ([*key, *(row.get(dtype, "-") for dtype in dtypes)] for key, row in rows.items())
    print_rows([["operation", "device", *dtypes], *body], header=True)
    for reason in dict.fromkeys(f"{cell.status}: {cell.detail}" for cell in cells if cell.detail):
        console().print(reason)


def print_measurements(found: Sequence[Measurement]) -> None:
    def cells(entry: Measurement | None) -> list[str]:
        if not entry or entry.latency is None:
            return [entry.status if entry else "-", "", ""]
        bandwidth = f"{entry.bus_bandwidth / 1e9:.3f}" if entry.bus_bandwidth else "-"
        return [f"{entry.latency * 1e6:,.1f}", f"{entry.spread:.0%}", bandwidth]

    series = list(dict.fromkeys(entry.series for entry in found))
    rows: dict[tuple[str, int], dict[str, Measurement]] = {}
    for entry in found:
        rows.setdefault((entry.operation, entry.bytes), {})[entry.series] = entry
    header = [title for name in series for title in (f"{name} us", "spread", "bus GB/s")]
    body = (
        [operation, size_text(size), *(text for name in series for text in cells(row.get(name)))]
        for (operation, size), row in rows.items()
    )
    print_rows([["operation", "size", *header], *body], header=True)
    for reason in dict.fromkeys(f"{e.series} {e.operation}: {e.detail}" for e in found if e.detail):
        console().print(reason)


def print_tuning(tuning: Tuning) -> None:
    def won(verdict: AlgorithmResult) -> str:
        return f"{verdict.rounds - (not verdict.wins)} of {verdict.rounds}"

    rows = (
        [v.algorithm, f"{v.speedup:.2f}" if v.speedup else "failed", f"{v.noise:.0%}", won(v)]
        for v in tuning.verdicts
    )
    print_rows([["algorithm", "times faster", "noise", "rounds won"], *rows], header=True)
    if not tuning.adopt:
        console().print("No algorithm beats the current settings by more than the noise.")
        return
    console().print("Add to the manifest:\nlaunch:\n  env:")
    for name, value in tuning.adopt.items():
        console().print(f"    {name}: {json.dumps(value) if value else ''}".rstrip())
