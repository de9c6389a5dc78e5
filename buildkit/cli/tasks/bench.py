import os
import re
from collections.abc import Sequence
from pathlib import Path

from invoke.exceptions import Exit

from buildkit.cli.command import command
from buildkit.cli.flags import open_reporter, open_site, parse_count
from buildkit.cli.render.output import console, print_json
from buildkit.errors import InputError, ProofError


@command(
    build="The build's id. Default: the active one, else the current one.",
    per_node="Ranks on each host. Default: one for each GPU, and at least two in all.",
    hosts="Hosts, such as a:2,b:2. Default: the job's hosts, else this host.",
    operation="Measure only this operation, such as allreduce. Repeatable.",
    max_bytes="The largest message, such as 64M. It is reduced if memory is short.",
    tune="Try each allreduce algorithm of this MPI, and say which to adopt.",
    algorithm="With --tune: try only this algorithm. Repeatable.",
    rounds="With --tune: how many times in a row an algorithm must win.",
    plot="Write an SVG of the latencies and bandwidths to this new file. Default: beside the logs.",
)
def bench(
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
    from buildkit.cli.render.bench import print_measurements, print_tuning
    from buildkit.cli.render.bench_plot import bandwidth_plot
    from buildkit.launch.options import LaunchOptions

    if unknown := set(operation) - set(TIMED_OPERATIONS):
        known = ", ".join(TIMED_OPERATIONS)
        raise InputError(
            f"--operation {unknown.pop()}: no such operation.", fix=f"Use one of {known}."
        )
    if plot and (os.path.lexists(plot) or not Path(plot).parent.is_dir()):
        raise InputError(
            f"--plot {plot} already exists, or its folder does not.", fix="Give another path."
        )
    if algorithm and not tune:
        raise InputError("--algorithm needs --tune.", fix="Add --tune.")
    if tune and set(operation) - {"allreduce"}:
        raise InputError("--tune is for allreduce only.", fix="Leave --operation out.")
    largest, times = _parse_size(max_bytes), parse_count(rounds, "--rounds", 100) or 1
    options = LaunchOptions(
        build=build or None,
        nodes=parse_count(nodes, "--nodes"),
        per_node=parse_count(per_node, "--per-node"),
        hosts=hosts or None,
    )
    reporter = open_reporter(stderr=json_)
    with open_session(open_site(site, set_), os.environ, options, reporter) as session:
        tuning = session.tune(largest, [a.lower() for a in algorithm], times) if tune else None
        operations = operation or TIMED_OPERATIONS
        found = tuning.measurements if tuning else session.bench(operations, largest)
        picture = Path(plot) if plot else session.steps.run.logs / "bench.svg"
        picture.write_text(bandwidth_plot(found), encoding="utf-8")
    if json_:
        print_json({**(vars(tuning) if tuning else {"measurements": found}), "plot": picture})
    else:
        print_tuning(tuning) if tuning else print_measurements(found)
        console().print(f"Plot: {picture}")
    if any(entry.series == "mpi" and entry.status in FAULTS for entry in found):
        raise Exit(code=ProofError.exit_code)


def _parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,10}) ?([KMG]?)(?:I?B)?", text.upper())
    size = int(found[1]) << 10 * " KMG".index(found[2] or " ") if found else 0
    if size < 8:
        raise InputError(
            f"--max-bytes must be a size of at least 8 bytes, got '{text}'.",
            fix="Write a size such as 64M.",
        )
    return size
