"""`bench`: latency and bus bandwidth, and which allreduce algorithm is worth adopting."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from buildkit.bench.ranks import RankProgram
from buildkit.errors import ProofUnavailableError
from buildkit.schedulers.capacity import measure_capacity

TIMED_OPERATIONS = (
    *("send_recv", "isend_irecv", "barrier", "broadcast", "reduce", "allreduce", "scatter"),
    *("gather", "allgather", "reduce_scatter", "all_to_all"),
)
_SECONDS_AN_OPERATION = 1800
#: --tune does not recommend an algorithm that gains less than this, even above the noise.
_LEAST_GAIN = 0.05
#: How NCCL and RCCL refuse two ranks on one GPU, which is what a workstation gets by default.
_SHARED_GPU = re.compile("Duplicate GPU detected|Multiple Ranks are using the same GPU")
#: The name of the series that is measured with the site's own settings.
AS_SET = "as set"


@dataclass(frozen=True)
class Measurement:
    #: The backend, or for --tune the algorithm.
    series: str
    operation: str
    bytes: int
    #: `ok`, `wrong`, `unsupported`, `failed` or `crashed`. Only `ok` has figures.
    status: str
    detail: str = ""
    #: Seconds per call on the slowest rank, as the median over the repeats.
    latency: float | None = None
    #: The repeats' interquartile range, as a share of the median.
    spread: float | None = None
    #: Bytes a second.
    bus_bandwidth: float | None = None


def bus_factor(operation: str, ranks: int) -> float:
    """Returns nccl-tests' factor from algorithm bandwidth (size over time) to bus bandwidth."""
    if operation == "allreduce":
        return 2 * (ranks - 1) / ranks
    is_split = operation in ("scatter", "gather", "allgather", "reduce_scatter", "all_to_all")
    return (ranks - 1) / ranks if is_split else 1.0


def measure(
    ranks: RankProgram,
    backend: str,
    operations: Sequence[str],
    largest: int,
    *,
    on_gpu: bool,
    series: str,
) -> list[Measurement]:
    memory = measure_capacity(ranks.environ).memory
    arguments = [backend, "gpu" if on_gpu else "cpu", str(largest), str(memory), *operations]
    reports, size, done = ranks.run(
        "timing", arguments, timeout=_SECONDS_AN_OPERATION * len(operations)
    )
    if any("sees_no_gpu" in report for report in reports):
        raise ProofUnavailableError(
            "The build is for GPUs, but its ranks see no GPU.", fix="Run `bench` on GPU nodes."
        )
    found = [_measurement(series, report, size) for report in reports]
    if not found and _SHARED_GPU.search(done.output):
        return [
            Measurement(series, operations[0], 0, "unsupported", "it needs a GPU for each rank")
        ]
    if not done.ok or not found:
        last = found[-1].operation if found else operations[0]
        found.append(Measurement(series, last, 0, "crashed", f"see {ranks.log}"))
    return found


def _measurement(series: str, report: dict[str, Any], ranks: int) -> Measurement:
    operation, size = report["operation"], report["bytes"]
    if report["ranks"] != ranks:
        return Measurement(series, operation, size, "wrong", f"{report['ranks']} of {ranks} ranks")
    if report["status"] != "ok":
        return Measurement(series, operation, size, report["status"], report.get("detail", ""))
    low, median, high = statistics.quantiles(report["seconds"], n=4)
    return Measurement(
        series,
        operation,
        size,
        "ok",
        report["detail"],
        latency=median,
        spread=(high - low) / median,
        bus_bandwidth=size / median * bus_factor(operation, ranks),
    )


@dataclass(frozen=True)
class AlgorithmResult:
    algorithm: str
    #: How many times faster than the site's settings, as a geometric mean over the sizes.
    #: None if it failed.
    speedup: float | None
    noise: float
    wins: bool
    #: How often it was timed. It is dropped after a round that it does not win.
    rounds: int = 1


def compare(
    before: Sequence[Measurement], after: Sequence[Measurement], tried: Sequence[Measurement]
) -> AlgorithmResult:
    """Compares `tried` with the baseline runs made just `before` and `after` it."""
    name = tried[0].series
    first, last, own = (
        {m.bytes: m.latency for m in run if m.latency} for run in (before, after, tried)
    )
    sizes = sorted(first.keys() & last.keys() & own.keys())
    if not sizes or any(measurement.status != "ok" for measurement in tried):
        return AlgorithmResult(name, None, 0.0, wins=False)
    drift = (
        statistics.geometric_mean(max(first[s] / last[s], last[s] / first[s]) for s in sizes) - 1
    )
    noise = max(drift, statistics.median(m.spread or 0 for m in [*before, *after, *tried]))
    ratios = [min(first[size], last[size]) / own[size] for size in sizes]
    speedup = statistics.geometric_mean(ratios)
    # Gradients are large, so a gain on small messages must not slow down large ones.
    wins = speedup > 1 + max(noise, _LEAST_GAIN) and ratios[-1] > 1 - noise
    return AlgorithmResult(name, speedup, noise, wins)


def interleave(
    timed: Callable[[str], list[Measurement]], algorithms: Iterable[str], rounds: int
) -> tuple[list[Measurement], list[AlgorithmResult]]:
    """Times each algorithm between two baseline runs, and repeats that while it keeps winning.

    Each run is a new launch, because an MPI reads its algorithm only at start-up. Changing load can
    make an algorithm win one round by chance, but is unlikely to do so in every round.
    """
    trials: dict[str, list[AlgorithmResult]] = {name: [] for name in algorithms}
    runs = [timed(AS_SET)]
    for _ in range(rounds):
        for name, earlier in trials.items():
            if all(verdict.wins for verdict in earlier):
                runs += [timed(name), timed(AS_SET)]
                earlier.append(compare(runs[-3], runs[-1], runs[-2]))
    return _typical(runs), [_overall(verdicts) for verdicts in trials.values()]


def _overall(verdicts: Sequence[AlgorithmResult]) -> AlgorithmResult:
    last = replace(verdicts[-1], rounds=len(verdicts))
    if last.speedup is None:
        return last
    speedup = statistics.median(verdict.speedup or 0 for verdict in verdicts)
    return replace(last, speedup=speedup, noise=max(verdict.noise for verdict in verdicts))


def _typical(runs: Sequence[Sequence[Measurement]]) -> list[Measurement]:
    """For each series and size, gives a failure if there was one, and else the median run."""
    alike: dict[tuple[str, int], list[Measurement]] = {}
    for entry in (entry for run in runs for entry in run):
        alike.setdefault((entry.series, entry.bytes), []).append(entry)
    ordered = (sorted(entries, key=lambda entry: entry.latency or 0) for entries in alike.values())
    return [each[len(each) // 2 if each[0].status == "ok" else 0] for each in ordered]
