"""What a build's record says for or against a finding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from buildkit.checks.diagnose.finding import CAUSE_UNKNOWN, UNKNOWN, UNKNOWN_FIX, Report
from buildkit.lock.lockfile import LockFile
from buildkit.store.runs import Proof


@dataclass(frozen=True)
class Fact:
    causes: tuple[str, ...]
    confirms: bool
    """Otherwise it speaks against them."""
    text: str


def facts_of_build(lock: LockFile, proof: Proof | None) -> Iterator[Fact]:
    tools = lock.toolchain
    if not tools.toolkit:
        causes = ("mpi-not-gpu-aware", "host-compiler-too-new", "hipify-not-run", "cuda-not-found")
        yield Fact(causes, False, "The build is for the CPU.")
    elif proof and proof.gpu_aware:
        yield Fact(("mpi-not-gpu-aware",), False, "The build's proof summed GPU tensors.")
    if tools.c.version.startswith("nvc"):
        yield Fact(("nvhpc-host-compiler",), True, f"The build's compiler is {tools.c.version}.")
    if proof:
        yield Fact(("mpi-not-found",), False, "The build's proof used its MPI backend.")


def weigh(report: Report, facts: Iterable[Fact]) -> Report:
    """Facts may be of another moment, so they never overrule a message that states its cause."""
    by_cause = {cause: fact for fact in facts for cause in fact.causes}
    kept, dropped = [], []
    for found in report.findings:
        fact = by_cause.get(found.cause)
        if fact and fact.confirms:
            explanation = f"{found.explanation} {fact.text}"
            kept.append(replace(found, explanation=explanation, confidence="confirmed"))
        elif fact and found.confidence != "high":
            explanation = f"{CAUSE_UNKNOWN} This is not {found.cause}. {fact.text}"
            unknown = replace(found, cause=UNKNOWN, fix=UNKNOWN_FIX, confidence="none")
            dropped.append(replace(unknown, explanation=explanation))
        else:
            kept.append(found)
    has_failed = report.outcome not in ("succeeded", "unknown")
    return Report(report.outcome, kept or (dropped[:1] if has_failed else []))
