"""From what the logs showed to findings: causes before consequences, each reported once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from buildkit.checks.diagnose.finding import UNKNOWN, Finding
from buildkit.checks.diagnose.phrases import occurs
from buildkit.checks.diagnose.rules import Rule, RuleSet, Sign
from buildkit.checks.diagnose.scanner import Evidence
from buildkit.checks.diagnose.sighting import Sighting
from buildkit.checks.diagnose.tone import closing_refusal, goes_on_calmly, is_one_of, shows_progress
from buildkit.checks.diagnose.unknown_errors import narrowed, reason_for, resembled, unexplained

# Of these, only the first that has anything is reported: the later ones follow from it.
_PRECEDENCE = ("cause", "broad", "error", "symptom", "ending")
_LINES_IN_A_MESSAGE = 15
_WARNING = re.compile(r"(?i)warning ?:")


@dataclass(frozen=True)
class Suspect:
    """A finding that has yet to be weighed against the others."""

    finding: Finding
    level: str
    explains: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Reading:
    """A line, as one of a rule's signs reads it."""

    rule: Rule
    sign: Sign
    seen: Sighting

    @property
    def level(self) -> str:
        return self.rule.level_of(self.sign)

    def was_outlived(self, failure: Sighting, rules: RuleSet) -> bool:
        """What a run went on working after is not why it failed later."""
        if not self.rule.forgives(self.sign) or self.seen.line >= failure.line:
            return False
        lines = _between(self.seen, failure)
        repeats = sum(is_one_of([self.sign], text) for text in lines)
        return repeats + 1 >= self.seen.count and shows_progress(lines, rules)

    def as_suspect(self, file: str, rules: RuleSet) -> Suspect:
        finding = self.seen.as_finding(self.rule.id, self.rule.explanation, self.rule.fix, file)
        if self.level == "broad":
            finding = narrowed(finding, rules)
        return Suspect(finding, self.level, self.rule.explains)


def suspects_in(file: str, evidence: Evidence, rules: RuleSet) -> list[Suspect]:
    """What one log's evidence supports, in the order of its lines."""
    ending = _first(rules.endings, evidence) or closing_refusal(evidence.last_line)
    error = _first_error(evidence, rules, ending)
    if error and (is_one_of(rules.endings, error.text) or occurs(rules.wrappers, error.text)):
        ending, error = _earlier(error, ending), None
    readings = _readings(evidence, rules, error or ending)
    suspects = [reading.as_suspect(file, rules) for reading in readings]
    symptom = next((reading.seen for reading in readings if reading.level == "symptom"), None)
    if error and (not symptom or error.line < symptom.line):
        firm = [r for r in readings if r.level == "cause"] or [
            r for r in readings if r.level == "broad"
        ]
        unknown = unexplained(file, error, rules)
        if firm and _cannot_account_for(firm[0], error, ending, rules):
            return [Suspect(unknown, firm[0].level), *suspects]
        return [*suspects, Suspect(unknown, "error")]
    if ending:
        reason = reason_for(_earlier(ending, symptom), rules)
        level = "error" if symptom and reason and resembled(reason, rules) else "ending"
        suspects.append(Suspect(unexplained(file, reason or ending, rules), level))
    return suspects


def _cannot_account_for(
    reading: _Reading, error: Sighting, ending: Sighting | None, rules: RuleSet
) -> bool:
    """Whether an error above a rule's line is more than the start of the same message."""
    line = reading.seen.line
    if reading.level == "broad":
        ended_between = ending is not None and error.line < ending.line < line
        return ended_between or error.line + _LINES_IN_A_MESSAGE < line
    grave = [sign for sign in rules.errors if not sign.recoverable]
    is_before = error.line < line and is_one_of(grave, error.text)
    return reading.rule.follows_errors and is_before and resembled(error, rules) != reading.rule


def _first_error(evidence: Evidence, rules: RuleSet, ending: Sighting | None) -> Sighting | None:
    """The first that the run did not outlive. It takes more to outlive a grave one."""
    grave = _first([sign for sign in rules.errors if not sign.recoverable], evidence)
    mild = _first([sign for sign in rules.errors if sign.recoverable], evidence)
    failure = _earlier(grave, ending) if grave else ending
    last = evidence.last_alarm
    if last and not failure and goes_on_calmly(last.below):
        return None
    is_first = mild and not (grave and grave.line <= mild.line)
    if mild and is_first and not goes_on_calmly(_between(mild, failure or last)):
        return mild
    if grave and not shows_progress(_between(grave, ending or last or grave), rules):
        return grave
    return last if mild or grave else None


def _readings(evidence: Evidence, rules: RuleSet, failure: Sighting | None) -> list[_Reading]:
    """For each line that rules read, the one that fits best."""
    found = [
        _Reading(rule, sign, seen)
        for rule in rules.rules
        for sign in rule.match
        if (seen := _confirmed(sign, evidence))
    ]
    if failure:
        found = [reading for reading in found if not reading.was_outlived(failure, rules)]
    elif all(r.rule.forgives(r.sign) or r.level == "silent" for r in found):
        is_calm = evidence.last_alarm and goes_on_calmly(evidence.last_alarm.below)
        found = [
            reading
            for reading in found
            if not (reading.rule.forgives(reading.sign) if is_calm else reading.sign.needs_failure)
        ]

    def precedence(reading: _Reading) -> tuple[int, ...]:
        """Where two rules read the same line, the site's wins, or the one that asked more of it."""
        level = (*_PRECEDENCE, "silent").index(reading.level)
        shipped = reading.rule.id not in rules.site_ids
        return reading.seen.line, shipped, level, not reading.sign.with_, -reading.seen.matched

    by_line: dict[tuple[int, str], _Reading] = {}
    for reading in sorted(found, key=precedence):
        place = reading.seen.line, reading.seen.text
        if place not in by_line or by_line[place].rule.id in reading.rule.explains:
            by_line[place] = reading
    return list(by_line.values())


def rank(logs: Sequence[list[Suspect]]) -> list[Finding]:
    """Merge the suspects of one or more logs, given oldest first."""
    suspects = [suspect for log in logs for suspect in log]
    level = next((level for level in _PRECEDENCE if any(s.level == level for s in suspects)), None)
    failures = [suspect for suspect in suspects if suspect.level == level]
    # A cause that was only warned of may be beside the point, so it follows those that were not.
    firm = {s.finding.cause for s in failures if not _WARNING.search(s.finding.text)}
    failures.sort(key=lambda suspect: suspect.finding.cause not in firm)
    # A silent fault did not stop the run, so it comes last, unless it led to what did.
    silent = [suspect for suspect in suspects if suspect.level == "silent"]
    failed_by = {suspect.finding.cause for suspect in failures}
    leading = [s for s in silent if level == "ending" or failed_by.intersection(s.explains)]
    ordered = [*leading, *failures, *(suspect for suspect in silent if suspect not in leading)]
    explained = {cause for suspect in ordered for cause in suspect.explains}
    # Rules that explain one another must not leave a failed run without a finding.
    return _fold([s for s in ordered if s.finding.cause not in explained] or ordered)


def _fold(suspects: list[Suspect]) -> list[Finding]:
    """One finding for each cause. A failure with several wordings counts once in each log."""
    first: dict[str, Finding] = {}
    counts: dict[str, dict[str, int]] = {}
    for finding in (suspect.finding for suspect in suspects):
        shown = first.setdefault(finding.cause, finding)
        if finding.cause != UNKNOWN or finding.text == shown.text:
            counts.setdefault(finding.cause, {}).setdefault(finding.file, finding.count)
    return [replace(shown, count=sum(counts[cause].values())) for cause, shown in first.items()]


def _confirmed(sign: Sign, evidence: Evidence) -> Sighting | None:
    sighting = evidence.sightings.get(sign)
    if sighting is None or sighting.count < sign.at_least:
        return None
    return sighting if sign.allows(evidence.mentions) else None


def _first(signs: Sequence[Sign], evidence: Evidence) -> Sighting | None:
    sightings = [sighting for sign in signs if (sighting := _confirmed(sign, evidence))]
    return min(sightings, key=lambda sighting: sighting.line, default=None)


def _earlier(one: Sighting, other: Sighting | None) -> Sighting:
    return other if other and other.line < one.line else one


def _between(sighting: Sighting, later: Sighting | None) -> list[str]:
    return sighting.below[: max(0, later.line - sighting.line - 1)] if later else sighting.below
