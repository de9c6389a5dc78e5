"""What `bench` and `smoke --full` make of the ranks' reports. No rank is started here."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from buildkit.bench.benchmark import AS_SET, measure
from buildkit.bench.matrix import check_operations
from buildkit.bench.ranks import RankProgram
from buildkit.bench.sessions import BenchSession
from buildkit.errors import InputError, ProofError
from buildkit.launch.options import LaunchOptions
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.step_log import StepLog
from buildkit.process import Completed
from buildkit.site.layout import Layout
from buildkit.store.runs import Run

ALGORITHMS = {"ring": {"ALGORITHM": "ring"}, "tree": {"ALGORITHM": "tree"}}


@dataclass(frozen=True)
class MadeUpRanks(RankProgram):
    #: Gives the reports, from the algorithm and the program's arguments.
    answer: Callable
    status: int = 0
    output: str = ""

    def run(self, module, arguments, *, timeout):
        done = Completed(["mpirun"], self.status, self.output, "", timed_out=False)
        return self.answer(self.options.algorithm, arguments), 2, done


def ranks_that(answer, *ending):
    return MadeUpRanks(None, {}, LaunchOptions(), "bench.log", answer, *ending)


def timing(seconds, **more):
    report = {"operation": "allreduce", "bytes": 8, "ranks": 2, "status": "ok", "detail": ""}
    return report | {"seconds": [seconds] * 7} | more


def session_with(tmp_path, **reports):
    """`auto` is the report with the site's own settings."""
    family = SimpleNamespace(
        name="made up",
        installed_algorithms=lambda _: ALGORITHMS,
        algorithm_variables={"ALGORITHM", "COMPOSITION"},
    )
    site = SimpleNamespace(launch=SimpleNamespace(env={"COMPOSITION": "1", "OTHER": "1"}))
    runtime = SimpleNamespace(vendor="none", mpi=SimpleNamespace(family=family), site=site)
    run = Run.begin(Layout("test", tmp_path, tmp_path, logs=None), "collectives")
    ranks = ranks_that(lambda algorithm, _: [reports[algorithm]])
    return BenchSession(runtime, ranks, StepLog(run, Reporter()))


def test_the_fastest_winner_replaces_the_sites_own_choice(tmp_path):
    session = session_with(tmp_path, auto=timing(4), ring=timing(2), tree=timing(1))
    tuning = session.tune(8)
    assert [(v.algorithm, v.speedup, v.rounds) for v in tuning.verdicts] == [
        ("ring", pytest.approx(2), 3),
        ("tree", pytest.approx(4), 3),
    ]
    assert tuning.adopt == {"COMPOSITION": None, "ALGORITHM": "tree"}
    assert {m.series: m.latency for m in tuning.measurements} == {AS_SET: 4, "ring": 2, "tree": 1}
    assert session.tune(8, ["ring"], 1).adopt["ALGORITHM"] == "ring"
    with pytest.raises(InputError, match="no such allreduce algorithm"):
        session.tune(8, ["star"])


def test_a_slower_or_a_wrong_algorithm_is_not_adopted(tmp_path):
    wrong = timing(0.1, status="wrong")
    tuning = session_with(tmp_path, auto=timing(1), ring=timing(2), tree=wrong).tune(8)
    assert [verdict.speedup for verdict in tuning.verdicts] == [pytest.approx(0.5), None]
    assert tuning.adopt == {}


def test_nothing_is_tuned_against_a_wrong_sum(tmp_path):
    with pytest.raises(ProofError, match="own settings, allreduce is wrong: 1 of 2 ranks"):
        session_with(tmp_path, auto=timing(1, ranks=1)).tune(8)


@pytest.mark.parametrize(
    ("reports", "output", "statuses"),
    [
        ([], "NCCL WARN Duplicate GPU detected", ["unsupported"]),
        ([], "", ["crashed"]),
        ([timing(1)], "", ["ok", "crashed"]),
    ],
)
def test_ranks_that_end_early_are_a_crash_unless_they_shared_a_gpu(reports, output, statuses):
    ranks = ranks_that(lambda *_: reports, 1, output)
    found = measure(ranks, "nccl", ["allreduce"], 8, on_gpu=True, series="nccl")
    assert [measurement.status for measurement in found] == statuses


@pytest.mark.parametrize("failing_ranks", [1, 2])
def test_after_an_mpi_error_new_ranks_check_the_other_cells(failing_ranks):
    def answer(_, arguments):
        reports = [{"rank": rank, "ranks": 2} for rank in (0, 1)]
        for cell in arguments[1:]:
            if cell == "reduce/int32/cpu":
                failure = {"cell": cell, "status": "failed", "detail": "MPI_ERR_OP"}
                return reports + [failure] * failing_ranks
            reports += [{"cell": cell, "status": "ok", "detail": ""}] * 2
        return reports

    cells = check_operations(ranks_that(answer), Reporter(), on_gpu=False, seconds=1)
    (bad,) = (cell for cell in cells if cell.status != "ok")
    assert (bad.operation, bad.dtype, bad.status, bad.detail) == (
        *("reduce", "int32", "failed", "MPI_ERR_OP"),
    )


def test_ranks_that_each_work_alone_give_no_table():
    ranks = ranks_that(lambda *_: [{"rank": 0, "ranks": 1}] * 2)
    with pytest.raises(ProofError, match="did not start ranks 0 to 1 of one job"):
        check_operations(ranks, Reporter(), on_gpu=False, seconds=1)
