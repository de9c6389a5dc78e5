"""Whether what happened here is what happened to the user."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from buildkit.checks.diagnose.finding import UNKNOWN, Finding
from buildkit.payload.collector_parts.bundle_format import INDEX
from buildkit.store.runs import RunResult
from buildkit.support.bundle import Bundle
from buildkit.support.diagnosis import diagnose_bundle

Verdict = Literal["same failure", "another failure", "works here"]

LAUNCH = "launch"
#: A build made by hand counts as one step, which covers these three of ours.
_BY_HAND, _BUILD_STEPS = "build", ("configure", "compile", "install")
_SINGLETONS = "launcher-mismatch"
#: A bundle's facts name a cause, and a replay has only its log, which shows one of these effects.
_EFFECTS = {
    "wrong-mpi-module": (_SINGLETONS, "wrong-libmpi-at-runtime"),
    "wrong-libmpi-at-runtime": (_SINGLETONS,),
}


@dataclass(frozen=True)
class FailureSummary:
    step: str
    #: The rule that explains it. Empty if none does.
    cause: str
    #: The line that shows it.
    text: str
    log: str = ""
    #: Further causes that the same evidence shows.
    also: Sequence[str] = ()
    #: Errors in that evidence which no rule explains.
    unexplained: Sequence[str] = ()

    @classmethod
    def of_run(cls, run: RunResult) -> FailureSummary | None:
        if not (step := next((step for step in run.steps if step.status == "failed"), None)):
            return None
        found = step.diagnosis
        cause = found.cause if found and found.cause != UNKNOWN else ""
        return cls(
            step.name, cause, (found and found.text) or run.error or "", found.log if found else ""
        )

    @classmethod
    def of_findings(cls, step: str, findings: Sequence[Finding], log: str = "") -> FailureSummary:
        first, *others = findings
        cause = "" if first.cause == UNKNOWN else first.cause
        text = first.explanation if first.file == INDEX else first.text  # The index is not a log.
        also = [finding.cause for finding in others if finding.cause != UNKNOWN]
        unexplained = [finding.text for finding in others if finding.cause == UNKNOWN]
        return cls(step, cause, text, log, also, unexplained)

    def with_wrong_world(self, error: str) -> FailureSummary:
        """Ranks that each work alone may print nothing odd, and then only our own check sees it."""
        if "rank 0 of 1" not in error or self.cause == _SINGLETONS:
            return self
        if self.cause:
            return replace(self, also=[*self.also, _SINGLETONS])
        return replace(self, cause=_SINGLETONS, text=error)


def failure_in(bundle: Bundle) -> FailureSummary | None:
    if bundle.run and (failure := FailureSummary.of_run(bundle.run)):
        return failure
    attempt, torch = bundle.contents.attempt, bundle.contents.torch
    if attempt and attempt.problems and not bundle.lock:
        return FailureSummary("preflight", "", "\n".join(attempt.problems))
    if not (findings := diagnose_bundle(bundle)):
        return None
    is_installed = bundle.record or (torch and torch.file)
    return FailureSummary.of_findings(LAUNCH if is_installed else _BY_HAND, findings)


def judge(theirs: FailureSummary | None, ours: FailureSummary | None) -> Verdict:
    if not ours:
        return "works here"
    return "same failure" if theirs and _is_same(theirs, ours) else "another failure"


def _is_same(theirs: FailureSummary, ours: FailureSummary) -> bool:
    if ours.step not in (_BUILD_STEPS if theirs.step == _BY_HAND else (theirs.step,)):
        return False
    their_lines = _normalised_lines("\n".join([theirs.text, *theirs.unexplained]))
    has_same_words = bool(their_lines & _normalised_lines(ours.text))
    if not (theirs.cause and ours.cause):
        return has_same_words
    if ours.step in _BUILD_STEPS:  # One rule covers a great many compile errors.
        return theirs.cause == ours.cause and has_same_words
    expected = {theirs.cause, *_EFFECTS.get(theirs.cause, ())}
    return bool(expected & {ours.cause, *ours.also}) or ours.cause in theirs.also


def _normalised_lines(text: str) -> set[str]:
    """The lines without what differs between two users: folders, numbers and quotes."""
    bare = re.sub(r"[^\s:'\"(=]*/|\b(0x[0-9a-f]+|\d+)\b|[^\w\s]", " ", text)
    lines = (" ".join(line.split()) for line in bare.splitlines())
    return {line for line in lines if " " in line and not line.startswith("fix ")}
