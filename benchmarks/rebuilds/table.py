"""The scenarios and their goals. Measures the table's missing cells, and prints it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.rebuilds import sides
from benchmarks.rebuilds.sample import Sample, measure_sample, sample_path
from benchmarks.rebuilds.timing import Timing, attempt
from benchmarks.rebuilds.workload import Workload
from buildkit.errors import InputError

#: For each scenario: how many times faster buildkit should be than each other side.
GOALS: dict[str, dict[str, float]] = {
    "cold": {},
    "fill": {},
    "unchanged": {"script": 1000, "ccache": 20},
    "commit": {"script": 120, "ccache": 5},
    "colleague": {"script": 100},
    "source-backend": {},
    "mpi": {"script": 70, "ccache": 5},
    "backend": {"script": 100},
    "sample": {"script": 1.4},
}
#: The one cold compile. It gives the script's time, and the cache that both sides start from.
_COLD = ("cold", "ccache")
#: buildkit's first build, with the cold compile's cache. It leaves the warm tree.
_FILL = ("fill", "buildkit")
_SAMPLE = ("sample", "buildkit")
#: Two ranks that import torch and sum, and how many times as long an unchanged build may take.
_BARE, _BARE_GOAL = ("unchanged", "bare"), 1.5
_SIDES = {"buildkit": sides.buildkit, "ccache": sides.published_script, "bare": sides.bare_ranks}
CELLS = [
    _COLD,
    _FILL,
    _BARE,
    *((name, "buildkit") for name in GOALS if name not in ("cold", "fill", "sample")),
    *((scenario, "ccache") for scenario in ("unchanged", "commit", "mpi")),
    _SAMPLE,
]


def _path(folder: Path, scenario: str, side: str) -> Path:
    return folder / "results" / f"{scenario}-{side}.json"


def _finished(folder: Path, scenario: str, side: str) -> Timing | None:
    cell = Timing.load_if_intact(_path(folder, scenario, side))
    return cell if cell and cell.is_done else None


def measure(workload: Workload, scenario: str, side: str) -> None:
    """Runs the cells that match and are not done. An empty name matches all."""
    chosen = [cell for cell in CELLS if scenario in ("", cell[0]) and side in ("", cell[1])]
    if not chosen:
        listed = ", ".join(" ".join(cell) for cell in CELLS)
        raise InputError("There is no such scenario and side.", fix=f"The pairs are: {listed}.")
    mark = workload.folder / "results"
    if not mark.is_dir() and any(workload.folder.glob("*")):
        raise InputError(f"{workload.folder} holds other files.", fix="Give a new or empty folder.")
    mark.mkdir(parents=True, exist_ok=True)
    for cell in chosen:
        if cell == _SAMPLE:
            measure_sample(workload)
        else:
            _measure_cell(workload, *cell)


def _measure_cell(workload: Workload, scenario: str, side: str) -> None:
    folder, path = workload.folder, _path(workload.folder, scenario, side)
    if _finished(folder, scenario, side):
        return
    if scenario != "backend":
        workload.make_repository()
    if scenario not in ("cold", "backend"):
        needed = _COLD if side == "ccache" or scenario == "fill" else _FILL
        _measure_cell(workload, *needed)
    print(f"Running {scenario} on {side}; its log is {path.with_suffix('.log')}", flush=True)
    # A side stays on the other MPI once it has moved there.
    has_moved = scenario == "mpi" or _path(folder, "mpi", side).exists()
    trial = sides.Trial(
        workload, scenario, side, workload.other_mpi if has_moved else (), resumes=path.exists()
    )
    if not trial.resumes:
        trial.log.unlink(missing_ok=True)
        if scenario == "commit":
            workload.commit_a_change(side)
    work = _SIDES[side](trial)
    with attempt(path, workload.jobs):
        work.run()
    compiled, steps = work.count()
    results = {"compiled": compiled, "steps": steps, "is_done": True}
    Timing.load(path).model_copy(update=results).save(path)


def report(folder: Path) -> Iterator[str]:
    """Yields the table's lines, as Markdown."""
    sample = Sample.load_if_intact(sample_path(folder))
    sample = sample if sample and sample.is_done else None
    script = _script_without_ccache(_finished(folder, *_COLD), sample)
    yield "| Scenario | Side | Wall, s | CPU, s | Files compiled | Remarks |"
    yield "|---|---|---|---|---|---|"
    remarks = "derived from the next row" + ("" if sample else ", ccache's own time included")
    yield _row("any", "script", script, remarks)
    machines: dict[str, None] = {}
    for scenario, side in sorted(CELLS, key=lambda cell: list(GOALS).index(cell[0])):
        if (scenario, side) == _SAMPLE:
            yield _sample_row(sample)
        elif cell := _finished(folder, scenario, side):
            machines[f"{cell.machine}, {cell.jobs} jobs"] = None
            others = {"script": script, "ccache": _finished(folder, scenario, "ccache")}
            ratios = [*_ratios(cell, others, GOALS[scenario] if side == "buildkit" else {})]
            if (scenario, side) == ("unchanged", "buildkit") and (
                bare := _finished(folder, *_BARE)
            ):
                ratios += [f"{cell.wall / bare.wall:.2f} times bare's time (goal {_BARE_GOAL})"]
            yield _row(scenario, side, cell, "; ".join([*ratios, *_caveats(cell)]))
        else:
            yield _row(scenario, side, None)
    yield from (f"\nOn {machine}." for machine in machines)


def _script_without_ccache(cold: Timing | None, sample: Sample | None) -> Timing | None:
    """The cold compile may share the machine, so its wall time is taken as CPU time over jobs.

    That assumes that no core is ever idle, which favours the script.
    """
    if not cold:
        return None
    script, ccache, _ = sample.totals if sample else (1, 1, 1)
    cpu = cold.cpu * min(1, script / ccache)
    return cold.model_copy(update={"cpu": cpu, "wall": cpu / cold.jobs})


def _row(scenario: str, side: str, cell: Timing | None, remarks: str = "") -> str:
    if not cell:
        return f"| {scenario} | {side} | | | | not run to the end |"
    figures = f"{cell.wall:,.1f} | {cell.cpu:,.1f} | {cell.compiled:,}"
    return f"| {scenario} | {side} | {figures} | {remarks} |"


def _sample_row(sample: Sample | None) -> str:
    if not sample:
        return _row(*_SAMPLE, None)
    script, ccache, buildkit = sample.totals
    return (
        f"| sample | buildkit | | {buildkit:,.1f} | {len(sample.objects)} | "
        f"{script / buildkit:.2f} times as fast as script by CPU (goal {GOALS['sample']['script']})"
        f"; script took {script:,.1f} s, and {ccache:,.1f} s with an empty ccache |"
    )


def _ratios(
    cell: Timing, others: Mapping[str, Timing | None], goals: Mapping[str, float]
) -> Iterator[str]:
    for other, goal in goals.items():
        if base := others[other]:
            wall, cpu = base.wall / cell.wall, base.cpu / cell.cpu
            yield f"{wall:,.1f} times as fast as {other} ({cpu:,.1f} by CPU, goal {goal:,})"


def _caveats(cell: Timing) -> Iterator[str]:
    if slow := [f"{name} {s:,.0f} s" for name, s in cell.steps.items() if s > cell.wall / 10]:
        yield ", ".join(slow)
    if not cell.was_idle:
        yield f"other work used {cell.others_cpu:,.0f} s of CPU"
    if cell.attempts > 1:
        yield f"{cell.attempts} attempts"
