"""From the suspects of one or more logs to a report: causes before consequences, each once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from buildkit.checks.diagnose.finding import UNKNOWN, Finding, Outcome, Report

#: Of these levels, only the first that has anything is reported: the later ones follow from it.
PRECEDENCE = ("cause", "broad", "error", "symptom", "ending")


@dataclass(frozen=True)
class Suspect:
    """A finding that has yet to be weighed against the others."""

    finding: Finding
    level: str
    """One of PRECEDENCE, "silent", or "aside" for a message that may be beside the point."""
    outcome: Outcome = "failed"
    explains: tuple[str, ...] = ()


def rank(logs: Sequence[tuple[list[Suspect], bool]]) -> Report:
    """Takes each log's suspects and whether it reports success, oldest log first."""
    suspects = [suspect for log, _ in logs for suspect in log]
    level = next((level for level in PRECEDENCE if any(s.level == level for s in suspects)), None)
    failures = [suspect for suspect in suspects if suspect.level == level]
    # A silent fault did not stop the run, so it comes last, unless it led to what did.
    failed_by = {s.finding.cause if s.level != "symptom" else UNKNOWN for s in failures}
    others = [suspect for suspect in suspects if suspect.level in ("silent", "aside")]
    leading = [s for s in others if level == "ending" or failed_by.intersection(s.explains)]
    ordered = [*leading, *failures, *(suspect for suspect in others if suspect not in leading)]
    explained = {cause for suspect in ordered for cause in suspect.explains} - {UNKNOWN}
    # Rules that explain one another must not leave a failed run without a finding.
    findings = _fold([s for s in ordered if s.finding.cause not in explained] or ordered)
    if failures:
        return Report(failures[0].outcome, findings)
    return Report("succeeded" if logs and logs[-1][1] else "unknown", findings)


def _fold(suspects: list[Suspect]) -> list[Finding]:
    """One finding for each cause. A failure with several wordings counts once in each log."""
    first: dict[str, Finding] = {}
    counts: dict[str, dict[str, int]] = {}
    for finding in (suspect.finding for suspect in suspects):
        shown = first.setdefault(finding.cause, finding)
        if finding.cause != UNKNOWN or finding.text == shown.text:
            counts.setdefault(finding.cause, {}).setdefault(finding.file, finding.count)
    return [replace(shown, count=sum(counts[cause].values())) for cause, shown in first.items()]
