"""What to say of an error that no rule fits: that the cause is unknown, and what it resembles."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import takewhile

from buildkit.checks.diagnose.finding import UNKNOWN, Finding
from buildkit.checks.diagnose.rules import Rule, RuleSet
from buildkit.checks.diagnose.sighting import Sighting
from buildkit.checks.diagnose.tone import goes_on_calmly, is_complaint

_EXPLANATION = "The cause is not known: no rule fits this, the first real error in the log."
_FIX = (
    "Start from this line and the ones just above it; later errors usually follow from the first. "
    "When you ask for help, send the whole log, the exact command and the output of `module list`."
)
# Indented text, a frame of MPICH's error stack, or a sentence that was wrapped.
_CONTINUATION = re.compile(r"$|\s|\w+\(\d+\)\.*:|[a-z]+ [a-z]+ [a-z]+ ")
_LINES_IN_A_MESSAGE = 12
_WARNING = re.compile(r"(?i)\bwarn")


def unexplained(file: str, error: Sighting, rules: RuleSet) -> Finding:
    """The finding for a log's first error."""
    if rule := resembled(error, rules):
        explanation = f"{_EXPLANATION} Its wording suggests {rule.id}. {rule.explanation}"
        return error.as_finding(UNKNOWN, explanation, rule.fix, file)
    return error.as_finding(UNKNOWN, _EXPLANATION, _FIX, file)


def reason_for(ending: Sighting, rules: RuleSet) -> Sighting | None:
    """The complaint that led up to a failed ending, from a program that never says "error"."""
    complaints: list[Sighting] = []
    passed: list[str] = []
    for line in ending.upwards():
        passed.append(line.text)
        if is_complaint(line.text, rules):
            complaints.insert(0, line)
        elif goes_on_calmly(passed):
            break
    # A warning counts only if it resembles a failure, and then after those that are not warnings.
    firm = [line for line in complaints if not _WARNING.search(line.text)]
    telling = (line for line in (*firm, *complaints) if resembled(line, rules))
    return next(telling, firm[0] if firm else None)


def resembled(error: Sighting, rules: RuleSet) -> Rule | None:
    """The rule that the line's vocabulary points to, or else that of its whole message."""
    rest = takewhile(_CONTINUATION.match, error.below[:_LINES_IN_A_MESSAGE])
    return _guess(error.text, rules) or _guess(" ".join([error.text, *rest]), rules)


def narrowed(finding: Finding, rules: RuleSet) -> Finding:
    """A class of failure, with the advice of a narrower rule whose subject and trouble it names."""
    rule = _guess(finding.text, rules, least_words=2)
    if rule is None or rule.id == finding.cause:
        return finding
    explanation = f"{finding.explanation} Its wording suggests {rule.id}. {rule.explanation}"
    return replace(finding, explanation=explanation, fix=f"{finding.fix} For {rule.id}: {rule.fix}")


def _guess(text: str, rules: RuleSet, least_words: int = 1) -> Rule | None:
    lower = text.lower()
    for guess in rules.guesses:
        if len(guess.words) >= least_words and all(word.search(lower) for word in guess.words):
            return next(rule for rule in rules.rules if rule.id == guess.rule)
    return None
