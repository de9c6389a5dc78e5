"""`bench`, and the table of `smoke --full`."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.context import Context
from invoke.exceptions import Exit

from buildkit.cli.command import command, open_site
from buildkit.cli.output import console, print_json, print_rows, size_text
from buildkit.cli.tasks.launching import parse_count
from buildkit.errors import InputError, ProofError

if TYPE_CHECKING:
    from buildkit.bench.benchmark import Measurement, Verdict
    from buildkit.bench.cell import Cell
    from buildkit.bench.sessions import Tuning


def print_matrix(cells: Sequence[Cell]) -> None:
    dtypes = list(dict.fromkeys(cell.dtype for cell in cells))
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for cell in cells:
        rows.setdefault((cell.operation, cell.device), {})[cell.dtype] = cell.status
    body = ([*key, *(row.get(dtype, "-") for dtype in dtypes)] for key, row in rows.items())
    print_rows([["operation", "device", *dtypes], *body], header=True)
    for reason in dict.fromkeys(f"{cell.status}: {cell.detail}" for cell in cells if cell.detail):
        console().print(reason)


@command(
    build="The build's id. Default: the active one, else the current one.",
    nodes="Use this many of the hosts. Default: all.",
    per_node="Ranks on each host. Default: one for each GPU, and at least two in all.",
    hosts="Hosts, such as a:2,b:2. Default: the job's, else this one.",
    operation="Measure only this one, such as allreduce. Repeatable.",
    max_bytes="The largest message, such as 64M. Less is used where memory is short.",
    tune="Try each allreduce algorithm of this MPI, and say which to adopt.",
    algorithm="With --tune: try only this one. Repeatable.",
    rounds="With --tune: how many times in a row an algorithm must win.",
    plot="Write an SVG of the latencies and bandwidths to this new file. Default: beside the logs.",
)
def bench(
    _: Context,
    site: str = "",
    set_: Sequence[str] = (),
    build: str = "",
    nodes: str = "",
    per_node: str = "",
    hosts: str = "",
    operation: Sequence[str] = (),
    max_bytes: str = "1G",
    tune: bool = False,
    plot: str = "",
    json_: bool = False,
    algorithm: Sequence[str] = (),
    rounds: str = "3",
) -> None:
    """Measure the collectives from 8 bytes up, for MPI beside NCCL, RCCL or Gloo.

    Example: buildkit bench --site vista --operation allreduce --plot allreduce.svg
    """
    from buildkit.bench.benchmark import TIMED_OPERATIONS
    from buildkit.bench.cell import FAULTS
    from buildkit.bench.sessions import open_session
    from buildkit.cli.plot import bandwidth_plot
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.launch.options import LaunchOptions

    if unknown := set(operation) - set(TIMED_OPERATIONS):
        known = ", ".join(TIMED_OPERATIONS)
        raise InputError(f"--operation {unknown.pop()}: no such one.", fix=f"Use one of {known}.")
    if plot and (os.path.lexists(plot) or not Path(plot).parent.is_dir()):
        raise InputError(f"--plot {plot}: not a new file in a folder.", fix="Give another path.")
    if algorithm and not tune:
        raise InputError("--algorithm goes with --tune.", fix="Add it.")
    if tune and set(operation) - {"allreduce"}:
        raise InputError("--tune is for allreduce only.", fix="Leave --operation out.")
    largest, times = _parse_size(max_bytes), parse_count(rounds, "--rounds", 100) or 1
    options = LaunchOptions(
        build=build or None,
        nodes=parse_count(nodes, "--nodes"),
        per_node=parse_count(per_node, "--per-node"),
        hosts=hosts or None,
    )
    reporter = ConsoleReporter(console(stderr=json_))
    with open_session(open_site(site, set_), os.environ, options, reporter) as session:
        tuning = session.tune(largest, [a.lower() for a in algorithm], times) if tune else None
        operations = operation or TIMED_OPERATIONS
        found = tuning.measurements if tuning else session.bench(operations, largest)
        picture = Path(plot) if plot else session.steps.run.logs / "bench.svg"
        picture.write_text(bandwidth_plot(found), encoding="utf-8")
    if json_:
        measurements = {"measurements": [dataclasses.asdict(entry) for entry in found]}
        print_json({**(dataclasses.asdict(tuning) if tuning else measurements), "plot": picture})
    else:
        _print_tuning(tuning) if tuning else _print_measurements(found)
        console().print(f"Plot: {picture}")
    if any(entry.series == "mpi" and entry.status in FAULTS for entry in found):
        raise Exit(code=ProofError.exit_code)


def _parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,10}) ?([KMG]?)(?:I?B)?", text.upper())
    size = int(found[1]) << 10 * " KMG".index(found[2] or " ") if found else 0
    if size < 8:
        raise InputError(f"--max-bytes {text} is no size of 8 or more.", fix="Write one like 64M.")
    return size


def _print_measurements(found: Sequence[Measurement]) -> None:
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


def _print_tuning(tuning: Tuning) -> None:
    def won(verdict: Verdict) -> str:
        return f"{verdict.rounds - (not verdict.wins)} of {verdict.rounds}"

    rows = (
        [v.algorithm, f"{v.speedup:.2f}" if v.speedup else "failed", f"{v.noise:.0%}", won(v)]
        for v in tuning.verdicts
    )
    print_rows([["algorithm", "times faster", "noise", "rounds won"], *rows], header=True)
    if not tuning.adopt:
        console().print("None beats the present settings by more than the noise.")
        return
    console().print("Add to the manifest:\nlaunch:\n  env:")
    for name, value in tuning.adopt.items():
        console().print(f"    {name}: {json.dumps(value) if value else ''}".rstrip())
