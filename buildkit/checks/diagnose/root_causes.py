"""How one log's run ended, and which of the lines that the scanner saw can be the reason."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from buildkit.checks.diagnose.finding import CAUSE_UNKNOWN, UNKNOWN, UNKNOWN_FIX, Confidence
from buildkit.checks.diagnose.hangs import silence_before, waiting_in
from buildkit.checks.diagnose.phrases import occurs
from buildkit.checks.diagnose.ranking import PRECEDENCE, Suspect
from buildkit.checks.diagnose.rules import Rule, RuleSet, Sign, is_shipped
from buildkit.checks.diagnose.scanner import Evidence
from buildkit.checks.diagnose.sighting import Sighting
from buildkit.checks.diagnose.tone import closing_refusal, is_complaint, is_one_of, last_words

_LINES_IN_A_MESSAGE = 15
# How far above a failed ending an error may be, with other ranks' work between, and be its reason.
_LINES_TO_THE_ENDING = 200
#: This rule matches the `fix:` line that follows each of buildkit's `error:` lines.
_OWN_ERROR = "buildkit-error"
_WARNING = re.compile(r"(?i)\bwarn(ing)?\b|\wWarning:|<warn>|^\[W[\d ]")
_COMPILER_ERROR = re.compile(r"(:\d+|\(\d+\)): error")


@dataclass(frozen=True)
class _Match:
    """A line, as one of a rule's signs reads it."""

    rule: Rule
    sign: Sign
    seen: Sighting

    @property
    def level(self) -> str:
        return self.rule.level_of(self.sign)

    @property
    def is_forgivable(self) -> bool:
        return self.rule.forgives(self.sign) and not self.sign.waiting

    def as_suspect(self, file: str, *, is_aside: bool = False) -> Suspect:
        rule, seen, explanation, fix = self.rule, self.seen, self.rule.explanation, self.rule.fix
        is_inferred = self.sign.with_ or self.sign.waiting or self.level in ("broad", "silent")
        confidence: Confidence = "medium" if is_inferred or _WARNING.search(seen.text) else "high"
        if self.level == "symptom":
            confidence, explanation = "none", f"{CAUSE_UNKNOWN} {explanation}"
        elif is_aside:
            confidence = "low"
        elif rule.id == _OWN_ERROR:
            explanation = f"{explanation} {seen.text.removeprefix('error: ')}"
            fix = next((t.removeprefix("fix: ") for t in seen.below if t.startswith("fix: ")), fix)
        finding = seen.as_finding(file, rule.id, explanation, fix, confidence)
        return Suspect(finding, "aside" if is_aside else self.level, rule.outcome, rule.explains)


class LogAnalysis:
    def __init__(self, file: str, evidence: Evidence, rules: RuleSet) -> None:
        self._file, self._evidence, self._rules = file, evidence, rules
        self._grave_signs = [sign for sign in rules.errors if not sign.recoverable]
        last = evidence.last_line
        self._tail = [*_above(last), replace(last, count=1)] if last else []
        self._ending: Sighting | None = None
        self._ending = _earliest(*map(self._seen, rules.endings)) or closing_refusal(last)
        #: The first exception or compiler's error: programs rarely go on after one.
        grave = list(filter(None, map(self._seen, self._grave_signs)))
        wrappers = (s for s in grave if self._is_mere_ending(s) and not self._went_on(s.below))
        self._ending = _earliest(self._ending, *wrappers)
        errors = (seen for seen in grave if not self._is_mere_ending(seen))
        standing = [seen for seen in errors if not self._was_caught(seen)]
        # Build scripts ask git for a version, and go on if it fails.
        gits = [seen for seen in standing if seen.text.lstrip().startswith("fatal: ")]
        firm = (s for s in standing if s not in gits or not self._went_on(s.until(None)))
        self._grave = _earliest(*firm) or _earliest(*standing)
        self._failure = _earliest(self._grave, self._ending)

    def reports_success(self) -> bool:
        """Whether the log says so, with no more than an epilogue after it."""
        signs = (*self._rules.successes, *self._rules.installs)
        lines = [s.text for s in self._tail[-_LINES_IN_A_MESSAGE:] if s.text]
        ends = [n for n, text in enumerate(lines) if is_one_of(signs, text)]
        after = lines[ends[-1] + 1 :] if ends else []
        return bool(ends) and sum(is_one_of(self._rules.progress, text) for text in after) <= 1

    def suspects(self) -> list[Suspect]:
        """In the order of their lines."""
        error, matches = self._first_error(), self._matches()
        if error and self._is_mere_ending(error):
            self._ending, error = _earliest(self._ending, error), None
        matches = self._with_hang(matches)
        if not (error or self._ending or any(map(_shows_failure, matches))):
            matches = [match for match in matches if not match.sign.needs_failure]
        matches = _best_for_each_line(matches)
        asides = [match for match in matches if self._is_aside(match, matches)]
        suspects = [match.as_suspect(self._file, is_aside=match in asides) for match in matches]
        matches = [match for match in matches if match not in asides]
        if any(match.seen.line == (error and error.line) for match in asides):
            error = self._grave
        symptom = next((match for match in matches if match.level == "symptom"), None)
        if error and (not symptom or error.line < symptom.seen.line):
            firm = [m for level in ("cause", "broad") for m in matches if m.level == level]
            is_read = any(match.seen.line == error.line for match in matches)
            if firm and not is_read and self._cannot_account_for(firm[0], error):
                return [self._unknown(error, firm[0].level), *suspects]
            return [*suspects, self._unknown(error, "error")]
        if symptom and symptom.rule.follows_errors:
            reason = self._reason_for(_earliest(symptom.seen, self._ending) or symptom.seen)
            if is_complaint(reason.text, self._rules) and reason.line < symptom.seen.line:
                return [self._unknown(reason, "symptom"), *suspects]
        if self._ending:
            suspects.append(self._unknown(self._reason_for(self._ending), "ending"))
        return suspects

    def _unknown(self, seen: Sighting, level: str) -> Suspect:
        what = (
            "is the first error in the log" if level in PRECEDENCE[:3] else "led up to the failure"
        )
        if is_one_of(self._rules.endings, seen.text):
            what = "says that the run failed, and nothing before it says why"
        explanation = f"{CAUSE_UNKNOWN} This line {what}."
        return Suspect(
            seen.as_finding(self._file, UNKNOWN, explanation, UNKNOWN_FIX, "none"), level
        )

    def _seen(self, sign: Sign) -> Sighting | None:
        seen = self._evidence.sightings.get(sign)
        if not seen or seen.count < sign.at_least or not sign.allows(self._evidence.mentions):
            return None
        if _was_ignored(seen):
            later = (s for s in self._tail if s.line > seen.line and sign.is_in(s.text))
            return next((s for s in later if not _was_ignored(s)), None)
        if not self._ending and occurs(self._rules.shutdown, seen.text):
            has_succeeded = any(is_one_of(self._rules.successes, text) for text in seen.above)
            is_logged = sign not in self._rules.endings and not self._is_grave(seen)
            if has_succeeded or (is_logged and self._went_on(seen.above)):
                return None
        return seen

    def _is_grave(self, seen: Sighting) -> bool:
        return is_one_of(self._grave_signs, seen.text)

    def _is_mere_ending(self, seen: Sighting) -> bool:
        return is_one_of(self._rules.endings, seen.text) or occurs(self._rules.wrappers, seen.text)

    def _was_caught(self, seen: Sighting) -> bool:
        """A program may print an exception that it handled, without its traceback."""
        is_printed = "Error:" in seen.text and not (self._ending or _has_traceback(seen.above))
        return is_printed and any(is_one_of(self._rules.progress, text) for text in seen.below)

    def _went_on(self, lines: Sequence[str]) -> bool:
        return last_words(lines, self._rules) < len(lines)

    def _last_words(self, end: Sighting | None) -> list[Sighting]:
        lines = _above(end) if end else self._tail
        return lines[len(lines) - last_words([s.text for s in lines], self._rules) :]

    def _unless_outlived(self, sign: Sign, seen: Sighting) -> Sighting | None:
        """For a message that was only logged. If the run went on, it may still have come again."""
        last = self._last_words(self._failure)
        is_cut_short = len(last) < len(_above(self._failure) if self._failure else self._tail)
        if self._went_on(seen.until(self._failure)) or is_cut_short:
            again = (s for s in last if sign.is_in(s.text))
            return next((s for s in again if not occurs(self._rules.harmless, s.text)), None)
        return seen

    def _first_error(self) -> Sighting | None:
        errors = [self._grave]
        for sign in (sign for sign in self._rules.errors if sign.recoverable):
            seen = self._seen(sign)
            if seen and not (self._failure and self._failure.line <= seen.line):
                seen = self._unless_outlived(sign, seen)
            if seen and sign.needs_failure and not self._failure:
                program = seen.text.partition(":")[0]
                seen = seen if all(t.startswith(program) for t in seen.below if t) else None
            errors.append(seen)
        return _earliest(*errors)

    def _matches(self) -> list[_Match]:
        matches = []
        for rule in self._rules.rules:
            for sign in rule.match:
                seen = self._seen(sign)
                is_logged = rule.forgives(sign) and rule.level_of(sign) != "silent"
                if seen and is_logged and not self._failure and rule.outcome == "failed":
                    seen = self._unless_outlived(sign, seen)
                if seen and rule.id == _OWN_ERROR:
                    seen = next((s for s in seen.upwards() if s.text.startswith("error: ")), None)
                matches += [_Match(rule, sign, seen)] if seen else []
        return matches

    def _with_hang(self, matches: list[_Match]) -> list[_Match]:
        """A run that had hung was not ended by its time limit, or by whoever gave up on it."""
        cuts = [match for match in matches if match.rule.outcome == "cut off"]
        end = _earliest(self._ending, *(match.seen for match in cuts))
        if not self._grave and (cuts or not (end or self.reports_success())):
            lines = _above(end) if end else self._tail
            matches = matches + [
                _Match(rule, sign, seen)
                for rule in self._rules.rules
                for sign in rule.match
                if sign.waiting and sign.allows(self._evidence.mentions)
                if (seen := waiting_in(sign, lines))
            ]
            rule = next((rule for rule in self._rules.rules if rule.id == "hang"), None)
            for cut in cuts if all(match.rule.outcome != "hung" for match in matches) else ():
                if rule and (silence := silence_before(cut.seen, self._rules)):
                    said = f"Nothing was logged in the last {silence[1] // 60} minutes."
                    timed = rule.model_copy(update={"explanation": f"{said} {rule.explanation}"})
                    matches.append(_Match(timed, rule.match[0], silence[0]))
        hang = _earliest(*(match.seen for match in matches if match.rule.outcome == "hung"))
        return [m for m in matches if not (hang and m in cuts and hang.line < m.seen.line)]

    def _is_aside(self, match: _Match, matches: list[_Match]) -> bool:
        """Whether a message that runs can outlive is followed by a failure that needs no help."""
        seen, is_warning = match.seen, bool(_WARNING.search(match.seen.text))
        if match.level in ("silent", "symptom") or not (match.is_forgivable or is_warning):
            return False
        grave = self._grave
        if grave and grave.line <= seen.line and self._is_grave(seen) and not is_warning:
            return False
        others = [m for m in matches if m.rule is not match.rule and m.level != "silent"]
        for other in (m for m in others if m.level == "cause" and m.seen.line > seen.line):
            if not other.is_forgivable or self._is_grave(other.seen):
                is_apart = is_warning or self._is_grave(other.seen)
                is_apart = is_apart and other.rule.outcome != "cut off"
                return is_apart or self._went_on(seen.until(other.seen))
        if not grave or grave.line <= seen.line:
            return False
        between = seen.until(grave)
        if is_one_of(self._rules.errors, seen.text) and not _has_traceback(between):
            return self._went_on(between)
        end = grave.line + _LINES_IN_A_MESSAGE
        return not any(grave.line <= m.seen.line < end for m in (match, *others))

    def _cannot_account_for(self, match: _Match, error: Sighting) -> bool:
        """Whether an error above a rule's line is more than the start of the same message."""
        line, ending = match.seen.line, self._ending
        if error.line >= line:
            return False
        if match.level == "broad" or (match.is_forgivable and self._is_grave(error)):
            is_apart = error.line + _LINES_IN_A_MESSAGE < line or _COMPILER_ERROR.search(error.text)
            return bool(is_apart or (ending and error.line < ending.line < line))
        is_the_signal = match.rule.outcome == "cut off" and "signal" in error.text
        return match.rule.follows_errors and self._is_grave(error) and not is_the_signal

    def _reason_for(self, ending: Sighting) -> Sighting:
        """A complaint from a program that never says "error", or an error that others outlived."""
        complaints = [s for s in self._last_words(ending) if is_complaint(s.text, self._rules)]
        grave = (self._evidence.outlived.get(sign) for sign in self._grave_signs)
        near = (s for s in grave if s and s.line > ending.line - _LINES_TO_THE_ENDING)
        firm = (s for s in complaints if not _WARNING.search(s.text))
        return _earliest(*firm) or _earliest(*near) or ending


def _shows_failure(match: _Match) -> bool:
    return match.rule.outcome == "hung" or not (match.is_forgivable or match.level == "silent")


def _best_for_each_line(matches: Iterable[_Match]) -> list[_Match]:
    def precedence(match: _Match) -> tuple[int, ...]:
        """Where two rules read the same line, the site's wins, or the one that asked more of it."""
        level, asked = (*PRECEDENCE, "silent").index(match.level), bool(match.sign.with_)
        return match.seen.line, is_shipped(match.rule), level, not asked, -match.seen.matched

    by_line: dict[tuple[int, str], _Match] = {}
    for match in sorted(matches, key=precedence):
        place = match.seen.line, match.seen.text
        if place not in by_line or by_line[place].rule.id in match.rule.explains:
            by_line[place] = match
    return list(by_line.values())


def _was_ignored(seen: Sighting) -> bool:
    """Python prints an exception in a destructor or an exit hook, and goes on."""
    starts = (text for text in reversed(seen.above) if not text.startswith((" ", "Traceback")))
    return next(starts, "").startswith(("Exception ignored", "Error in atexit"))


def _has_traceback(lines: Sequence[str]) -> bool:
    return any("Traceback (most" in text or 'File "' in text for text in lines)


def _above(seen: Sighting | None) -> list[Sighting]:
    return list(seen.upwards())[::-1] if seen else []


def _earliest(*sightings: Sighting | None) -> Sighting | None:
    return min(filter(None, sightings), key=lambda sighting: sighting.line, default=None)
