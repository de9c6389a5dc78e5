"""`smoke --full`: every operation, by dtype and device. A crash or a hang costs only its cell."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from buildkit.bench.cell import Cell
from buildkit.bench.ranks import RankProgram
from buildkit.errors import ProofError
from buildkit.launch.world import wrong_world
from buildkit.pipeline.events import Reporter

OPERATIONS = (
    *("send_recv", "recv_any_source", "isend_irecv", "barrier", "broadcast", "reduce", "allreduce"),
    *("scatter", "gather", "allgather", "allgather_tensor", "reduce_scatter"),
    *("reduce_scatter_list", "all_to_all", "all_to_all_list", "subgroups", "ddp"),
)
DTYPES = ("float32", "float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool")
#: If the ranks report different results for a cell, the earliest in this list counts.
_WORST_FIRST = ("failed", "wrong", "unsupported", "not tested", "ok")


def _cells(on_gpu: bool) -> list[str]:
    return [
        f"{operation}/{dtype}/{device}"
        for device in (("cpu", "gpu") if on_gpu else ("cpu",))
        for operation in OPERATIONS
        for dtype in DTYPES
        if {"barrier": dtype == "float32", "ddp": "float" in dtype}.get(operation, True)
    ]


def check_operations(
    ranks: RankProgram, reporter: Reporter, *, on_gpu: bool, seconds: int
) -> list[Cell]:
    """`seconds` is the limit for one cell. After a crash, new ranks run the remaining cells."""
    names = _cells(on_gpu)
    results: dict[str, tuple[str, str]] = {}
    while pending := [name for name in names if name not in results]:
        reporter.progress(len(results), len(names))
        limit = seconds * (len(pending) + 1)
        reports, size, done = ranks.run("matrix", [str(seconds), *pending], timeout=limit)
        if wrong_world(((r["rank"], r["ranks"]) for r in reports if "ranks" in r), size):
            done.checked()
            raise ProofError(
                f"The launcher did not start ranks 0 to {size - 1} of one job.",
                fix="Use the launcher of the build's own MPI.",
            )
        answers: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for report in reports:
            answers[report.get("cell", "")].append(report)
        has_failed = False
        for name in pending:
            if has_failed and not answers[name]:
                break  # An MPI error leaves the group unusable, so this cell never started.
            if len(answers[name]) < size:
                has_hung = done.timed_out or "Timeout (" in done.output
                results[name] = ("hung" if has_hung else "crashed", f"see {ranks.log}")
                for report in answers[name]:
                    if report["status"] == "failed":  # The other ranks hung waiting for this one.
                        results[name] = ("failed", report["detail"])
                break
            worst = min(answers[name], key=lambda report: _WORST_FIRST.index(report["status"]))
            results[name] = (worst["status"], worst["detail"])
            has_failed = worst["status"] == "failed"
    return [_cell(name, *results[name]) for name in names]


def _cell(name: str, status: str, detail: str) -> Cell:
    operation, dtype, device = name.split("/")
    return Cell(operation, dtype, device, status, detail)
