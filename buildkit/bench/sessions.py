"""`smoke --full` and `bench` as recorded runs on a site's build."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from buildkit.bench.benchmark import AS_SET, AlgorithmResult, Measurement, interleave, measure
from buildkit.bench.cell import Cell
from buildkit.bench.matrix import check_operations
from buildkit.bench.ranks import RankProgram
from buildkit.errors import ProofError
from buildkit.gpu import VENDORS
from buildkit.launch.algorithms import select_algorithm
from buildkit.launch.options import LaunchOptions
from buildkit.launch.preparation import prepare_launch
from buildkit.launch.runtime import Runtime, open_runtime
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.step_log import StepLog, recorded_run
from buildkit.site.manifest import Manifest
from buildkit.store.builds import Build


@dataclass(frozen=True)
class Tuning:
    measurements: list[Measurement]
    verdicts: list[AlgorithmResult]
    #: The winner's lines for launch.env, where None removes an inherited one. Empty if none won.
    adopt: dict[str, str | None]


@dataclass(frozen=True)
class BenchSession:
    runtime: Runtime
    ranks: RankProgram
    steps: StepLog

    @property
    def _on_gpu(self) -> bool:
        return self.runtime.vendor in VENDORS

    def check_operations(self) -> list[Cell]:
        with self.steps.step("smoke", ProofError.exit_code) as step:
            cells = check_operations(
                replace(self.ranks, log=step.log),
                self.steps.reporter,
                on_gpu=self._on_gpu,
                seconds=self.runtime.site.launch.timeout,
            )
            step.detail = f"{len(cells)} operations, dtypes and devices"
        return cells

    def bench(self, operations: Sequence[str], largest: int) -> list[Measurement]:
        """Times MPI against NCCL on GPUs, or against Gloo on CPUs."""
        vendor = VENDORS.get(self.runtime.vendor)
        backends = ("mpi", *(vendor.torch_backends if vendor else ["gloo"]))
        return [
            m for name in backends for m in self._measure(name, name, "auto", operations, largest)
        ]

    def tune(self, largest: int, only: Sequence[str] = (), rounds: int = 3) -> Tuning:
        """`only` names the algorithms to try. Default: all that this MPI has."""
        mpi = self.runtime.mpi
        assert mpi
        algorithms = {name: select_algorithm(name, mpi.family, mpi) for name in only}
        algorithms = algorithms or dict(mpi.family.installed_algorithms(mpi))

        def timed(series: str) -> list[Measurement]:
            algorithm = "auto" if series == AS_SET else series
            found = self._measure(series, "mpi", algorithm, ["allreduce"], largest)
            if series == AS_SET and (faulty := next((m for m in found if m.status != "ok"), None)):
                raise ProofError(
                    f"With the site's own settings, allreduce is {faulty.status}: {faulty.detail}",
                    fix="Run `smoke --full`, and mend that first.",
                )
            return found

        measurements, verdicts = interleave(timed, algorithms, rounds)
        adopt: dict[str, str | None] = {}
        if winners := [verdict for verdict in verdicts if verdict.wins]:
            inherited = mpi.family.algorithm_variables & set(self.runtime.site.launch.env)
            best = max(winners, key=lambda verdict: verdict.speedup or 0)
            adopt = {**dict.fromkeys(sorted(inherited)), **algorithms[best.algorithm]}
        return Tuning(measurements, verdicts, adopt)

    def _measure(
        self, series: str, backend: str, algorithm: str, operations: Sequence[str], largest: int
    ) -> list[Measurement]:
        with self.steps.step("bench", ProofError.exit_code) as step:
            step.detail = series
            options = replace(self.ranks.options, algorithm=algorithm)
            ranks = replace(self.ranks, options=options, log=step.log)
            return measure(ranks, backend, operations, largest, on_gpu=self._on_gpu, series=series)


@contextlib.contextmanager
def open_session(
    manifest: Manifest, environ: Mapping[str, str], options: LaunchOptions, reporter: Reporter
) -> Iterator[BenchSession]:
    runtime = open_runtime(manifest, environ, options)
    assert runtime.build
    if not options.ignores_active:
        reporter.note(f"Using build {runtime.build.id}.")
    options = replace(options, build=runtime.build.id, ignores_active=True)
    with prepare_launch(manifest, environ, replace(options, skip_checks=True), ["true"]) as ready:
        if ready.ranks < 2:
            options = replace(options, per_node=2)
    with recorded_run(runtime.layout, "collectives") as run:
        run.build = runtime.build.id
        yield BenchSession(
            runtime, RankProgram(manifest, environ, options, run.logs), StepLog(run, reporter)
        )


@dataclass
class FullTable:
    """Runs `smoke --full` after a build's proof, and blocks its promotion on a failure."""

    manifest: Manifest
    environ: Mapping[str, str]
    reporter: Reporter
    cells: list[Cell] = field(default_factory=list)

    def pre_promote_check(self, build: Build) -> str | None:
        options = LaunchOptions(build=build.id, ignores_active=True)
        with open_session(self.manifest, self.environ, options, self.reporter) as session:
            self.cells = session.check_operations()
        faults = sum(cell.is_fault for cell in self.cells)
        return (
            f"{faults} of the table's cells are wrong, failed, crashed or hung" if faults else None
        )
