"""Diagnosing a bundle: the findings from its logs and from its facts, ranked together."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from buildkit.checks.diagnose import report_on
from buildkit.checks.diagnose.facts import Fact, facts_of_build, weigh
from buildkit.checks.diagnose.finding import Finding, Outcome, Report
from buildkit.errors import InputError
from buildkit.support.archive import printable
from buildkit.support.bundle import Bundle
from buildkit.support.fact_findings import FactFindings, suspect_logs

_JOB_OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": "succeeded",
    **dict.fromkeys(("TIMEOUT", "PREEMPTED", "CANCELLED"), "cut off"),
    **dict.fromkeys(("FAILED", "OUT_OF_MEMORY", "NODE_FAIL"), "failed"),
}


def diagnose_bundle(bundle: Bundle) -> list[Finding]:
    return report_on_bundle(bundle).findings


def report_on_bundle(bundle: Bundle, extra_rules: Sequence[Path] = ()) -> Report:
    """The most likely cause comes first. A fact that must break torch outranks any log line."""
    facts, known = FactFindings(bundle), list(_facts(bundle))
    reports = [weigh(report, known) for report in _in_logs(bundle, extra_rules)]
    in_logs = [finding for report in reports for finding in report.findings]
    outcome = _outcome(bundle, reports)
    has_failed = bool(in_logs or bundle.failed_step or facts.torch.error)
    step = bundle.failed_step
    is_in_its_log = step and step.diagnosis and step.diagnosis.cause
    certain = facts.certain(has_failed=has_failed, symptoms=[found.cause for found in in_logs])
    # A job that had hung, or lost a rank, reaches its time limit too.
    ended_earlier = outcome in ("hung", "failed") and bool(in_logs)
    findings = [
        *(found for found in certain if found.cause != "time-limit" or not ended_earlier),
        *([] if is_in_its_log and in_logs else facts.failed_step()),
        *in_logs,
        *(dataclasses.replace(f, confidence="low") for f in facts.possible(has_failed=has_failed)),
    ]
    by_cause: dict[str, Finding] = {}
    for finding in findings:
        by_cause.setdefault(finding.cause, _printable(finding))
    return Report(outcome, list(by_cause.values()))


def _outcome(bundle: Bundle, reports: list[Report]) -> Outcome:
    outcomes = [report.outcome for report in reports]
    outcomes.append("failed" if bundle.failed_step else "unknown")
    outcomes.append(_JOB_OUTCOMES.get(bundle.contents.job_state.partition(" ")[0], "unknown"))
    troubled = (outcome for outcome in outcomes if outcome not in ("succeeded", "unknown"))
    return next(troubled, "succeeded" if "succeeded" in outcomes else "unknown")


def _facts(bundle: Bundle) -> Iterator[Fact]:
    contents, torch = bundle.contents, bundle.contents.torch
    if bundle.lock:
        yield from facts_of_build(bundle.lock, bundle.run.proof if bundle.run else None)
    if torch and torch.mpi is not None and not bundle.failed_step:
        text = f"The bundle's torch has {'an' if torch.mpi else 'no'} MPI backend."
        yield Fact(("mpi-not-found", "mpi-not-built-in"), not torch.mpi, text)
    if torch and torch.libmpi and contents.linked_mpi:
        text = f"torch loads {torch.libmpi.file}, and was linked with {contents.linked_mpi}."
        is_other = torch.libmpi.file != contents.linked_mpi
        yield Fact(("wrong-libmpi-at-runtime",), is_other, text)
    if source := contents.source:
        text = f"{len(source.empty_submodules)} of the source's submodules are empty."
        yield Fact(("submodules-missing",), bool(source.empty_submodules), text)
    if contents.job_state == "OUT_OF_MEMORY":
        text = "The scheduler says that the job ran out of memory."
        yield Fact(("compiler-oom", "job-out-of-memory"), True, text)
        yield Fact(("killed", "peer-lost", "collective-hang", "fabric-error"), False, text)


def _printable(finding: Finding) -> Finding:
    return dataclasses.replace(
        finding,
        file=printable(finding.file),
        text=printable(finding.text),
        explanation=printable(finding.explanation),
        fix=printable(finding.fix),
        context=tuple(map(printable, finding.context)),
    )


def _in_logs(bundle: Bundle, extra_rules: Sequence[Path]) -> Iterator[Report]:
    for log in suspect_logs(bundle):
        try:
            report = report_on(log, extra_rules)
        except InputError as error:
            if str(bundle.folder) not in error.message:
                raise  # The error is in a rules file, and not in the bundle.
            continue
        findings = [
            dataclasses.replace(found, file=str(Path(found.file).relative_to(bundle.folder)))
            for found in report.findings
        ]
        yield Report(report.outcome, findings)
