"""What a diagnosis reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

UNKNOWN = "unknown"
CAUSE_UNKNOWN = "Cause unknown."
UNKNOWN_FIX = (
    "Start from this line and the ones just above it; later errors usually follow from the first. "
    "When you ask for help, send the whole log, the exact command and the output of `module list`."
)

Confidence = Literal["confirmed", "high", "medium", "low", "none"]
Outcome = Literal["succeeded", "failed", "hung", "cut off", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause of failure, at the first line that shows it."""

    cause: str
    """The rule's id, or "unknown" for an error that no rule explains."""
    line: int
    """From 1, counting line feeds as `grep -n` does."""
    file: str
    """The log's path, or "-" for a stream."""
    text: str
    """The line without colours, rank prefixes and timestamps, cut to a few hundred characters."""
    explanation: str
    fix: str
    confidence: Confidence = "confirmed"
    """Only the facts of a record or a bundle confirm. "none" means that the cause is unknown."""
    count: int = 1
    """How many lines were folded into this one. A lower bound in logs with a great many."""
    context: tuple[str, ...] = ()
    """A few cleaned lines around `text`, which is among them."""


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    findings: list[Finding]
