"""One pass over a log, noting where each sign is first seen and how often."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from buildkit.checks.diagnose.line_cleanup import MAX_CHARACTERS, clean
from buildkit.checks.diagnose.pages import Page
from buildkit.checks.diagnose.phrases import (
    MATCHES_TRIED_IN_A_LINE,
    Phrase,
    index_of,
    parse,
    parse_all,
)
from buildkit.checks.diagnose.reader import Block
from buildkit.checks.diagnose.rules import RuleSet, Sign
from buildkit.checks.diagnose.sighting import Sighting

# Counting repeats is the only work that grows with the number of matches. It stops after about
# half a second's worth, measured in rows judged; searching a page again costs as much as many rows.
_COUNTING_BUDGET = 20_000
_COST_OF_PAGE = 100
# A flood of lines that resemble a sign and are not it is judged by its first few in each page.
_REJECTIONS_BUDGET = 20_000
_TRIES_IN_A_FLOOD = 10
_TRIES_FROM_THE_END = 200
# One rank may print a little more after another has failed, so it takes this much to outlive that.
_LINES_OF_WORK = 3

# What comes before a match, when the line only quotes the message: a shell trace, a compiler's
# excerpt, source code in a traceback or a patch, or a commit's subject.
_QUOTED = re.compile(
    rb"(?:^|\] |: )\s*(?:\++ |\d* +\| |raise |assert |#sbatch|# (?!.*(?:failed|error))[a-z])"
    rb"|\b(?:print|printf|fprintf|echo|grep|torch_check)[ (]+(?:stderr, |-\w+ |f)?[\"']"
    rb"|head is now at |^(?:fix|cause): "
)
_WARNING = re.compile(rb"warning(?: ?:| #|\])|: (?:note|remark):|\[w(?:\d+ | \w+\.[ch])")


@dataclass
class Evidence:
    """All that one log showed."""

    sightings: dict[Sign, Sighting]
    """The first line of each sign that no success and no steady work followed."""
    outlived: dict[Sign, Sighting]
    mentions: set[str]
    """The `with` and `without` phrases that occur in it."""
    last_line: Sighting | None


@dataclass(eq=False)
class _Watch:
    """A sign with its phrases parsed, and what the current log has shown of it."""

    sign: Sign
    counted: bool = False
    forgivable: bool = False
    """A later line that reports success cancels it."""
    lasting: bool = False
    """Neither work nor a finished build cancels it."""
    sighting: Sighting | None = None
    unless: list[Phrase] = field(init=False)
    unless_has_digits: bool = field(init=False)

    def __post_init__(self) -> None:
        self.unless = parse_all(self.sign.unless)
        self.unless_has_digits = any(phrase.has_digits for phrase in self.unless)


_Wanted = dict[_Watch, list[Phrase]]
"""The phrases of each watch whose words all occur in a page."""


@lru_cache(maxsize=1)
def _places_of(lists: tuple[tuple[str, ...], ...]) -> dict[Phrase, list[int]]:
    places = defaultdict(list)
    for place, texts in enumerate(lists):
        for phrase in parse_all(texts):
            places[phrase].append(place)
    return places


class Scanner:
    """Looks for every sign of a rule set at once, in one log after another."""

    def __init__(self, rules: RuleSet) -> None:
        self._endings = [_Watch(sign) for sign in rules.endings]
        self._successes = [_Watch(sign) for sign in (*rules.successes, *rules.milestones)]
        self._installs = [_Watch(sign) for sign in rules.installs]
        self._progress = [_Watch(sign) for sign in rules.progress]
        self._errors = [_Watch(sign, counted=True, forgivable=True) for sign in rules.errors]
        self._rules: list[_Watch] = []
        for rule in rules.rules:
            for sign in (sign for sign in rule.match if not sign.waiting):
                lasting = rule.level_of(sign) == "silent"
                watch = _Watch(sign, counted=True, forgivable=rule.forgives(sign), lasting=lasting)
                self._rules.append(watch)
        self._failures = [*self._endings, *self._errors, *self._rules]
        self._watched = [*self._successes, *self._installs, *self._progress, *self._failures]
        self._places = _places_of(tuple(watch.sign.any for watch in self._watched))
        signs = [watch.sign for watch in self._watched]
        signs += [sign for rule in rules.rules for sign in rule.match if sign.waiting]
        texts = dict.fromkeys(t for s in signs for t in (*s.with_, *s.and_with, *s.without))
        self._conditions: dict[Phrase, str] = {p: text for text in texts for p in parse(text)}
        self._harmless = dict.fromkeys(parse_all(rules.harmless))
        self._index = index_of((*self._places, *self._conditions, *self._harmless))
        self._harmless_here: list[Phrase] = []
        self._budget = self._rejections = 0
        self._outlived: dict[Sign, Sighting] = {}

    def scan(self, blocks: Iterable[Block]) -> Evidence:
        _restart(self._failures, {})
        self._budget, self._rejections, self._outlived = _COUNTING_BUDGET, 0, {}
        mentions: set[str] = set()
        page: Page | None = None
        possible: list[Phrase] = []
        sifted = False
        for block in blocks:
            previous, page = page, Page(block, self._index.vocabulary)
            if previous is None or not page.repeats(previous):
                possible = self._index.possible_with(page.words)
                sifted = False
            elif not sifted:
                # The log has begun to repeat itself, so ruling phrases out once will pay.
                possible, sifted = list(filter(page.may_hold, possible)), True
            self._harmless_here = [phrase for phrase in possible if phrase in self._harmless]
            for phrase in possible:
                text = self._conditions.get(phrase)
                if text and text not in mentions and page.holds(phrase):
                    mentions.add(text)
            wanted: _Wanted = defaultdict(list)
            for phrase in possible:
                for watch in (self._watched[place] for place in self._places.get(phrase, ())):
                    if mentions.isdisjoint(watch.sign.without):
                        wanted[watch].append(phrase)
            self._read(page, wanted)
        last_line = page.last_line() if page else None
        return Evidence(_sightings(self._failures), self._outlived, mentions, last_line)

    def _read(self, page: Page, wanted: _Wanted) -> None:
        """What a run outlived is not why it failed, so the search restarts where it went on."""
        passing = [watch for watch in self._failures if not watch.lasting]
        if (row := self._row_from_end(1, self._installs, wanted, page)) is not None:
            self._look_for_all({w: wanted[w] for w in wanted if w.lasting}, page)
            _restart(passing, wanted)
            wanted = {watch: wanted[watch] for watch in wanted if not watch.lasting}
            page, self._outlived = page.after(row), {}
        self._look_for_all(wanted, page)

        # A script that goes on after its job was declared failed has not survived anything.
        ended = min((w.sighting.line for w in self._endings if w.sighting), default=None)
        if (ended and ended <= page.line_number(0)) or not _sightings(passing):
            return
        running = page.above(ended) if ended else page
        forgivable = [watch for watch in passing if watch.forgivable]
        steady = [watch for watch in self._progress if not watch.sign.recoverable]
        for lines, signs, cancelled in (
            (_LINES_OF_WORK, steady, [watch for watch in passing if watch.counted]),
            (_LINES_OF_WORK, self._progress, forgivable),
            (1, self._successes, forgivable),
        ):
            seen = _sightings(cancelled)
            row = self._row_from_end(lines, signs, wanted, running) if seen else None
            if row is not None and any(s.line <= page.line_number(row) for s in seen.values()):
                self._outlived |= seen
                self._look_for_all(_restart(cancelled, wanted), page.after(row))

    def _row_from_end(
        self, nth: int, watches: list[_Watch], wanted: _Wanted, page: Page
    ) -> int | None:
        """Of the rows that show one of these signs, the nth from the page's end."""
        last = [-1] * nth
        for watch in watches:
            for phrase in wanted.get(watch, ()):
                rows = page.rows_upwards(phrase, in_warnings=watch.sign.in_warnings, below=last[0])
                tried = itertools.islice(rows, _TRIES_FROM_THE_END)
                found = (row for row in tried if self._judge(watch, phrase, page.row(row)))
                last = sorted([*last, *set(itertools.islice(found, nth)) - set(last)])[-nth:]
        return last[0] if last[0] >= 0 else None

    def _look_for_all(self, wanted: _Wanted, page: Page) -> None:
        # Only the earliest ending and error are reported, so one sighting retires the others.
        endings = [watch for watch in self._endings if watch.sighting] or self._endings
        settled = any(w.sighting and not w.sign.recoverable for w in self._errors)
        errors = [watch for watch in self._errors if watch.sighting or not settled]
        for watch in (*endings, *errors, *self._rules):
            if watch in wanted:
                self._look_for(watch, wanted[watch], page)

    def _look_for(self, watch: _Watch, phrases: list[Phrase], page: Page) -> None:
        if watch.sighting:
            if not self._still_counting(watch, watch.sighting.count):
                return
            self._budget -= _COST_OF_PAGE * len(phrases)
        repeats: dict[int, int] = {}
        first: tuple[int, int, str] | None = None
        for phrase in phrases:
            exact = phrase.has_digits or watch.unless_has_digits
            rows = page.first_rows(phrase, in_warnings=watch.sign.in_warnings, exact=exact)
            for tries, row in enumerate(rows):
                if (text := self._judge(watch, phrase, page.row(row))) is None:
                    self._rejections += 1
                    if self._rejections > _REJECTIONS_BUDGET and tries > _TRIES_IN_A_FLOOD:
                        break
                    continue
                times = page.times(row, exact=exact) if self._still_counting(watch, 1) else 1
                repeats[row] = max(times, repeats.get(row, 0))
                if first is None or (row, -phrase.length) < first[:2]:
                    first = (row, -phrase.length, text)
                self._budget -= 1
                if not self._still_counting(watch, len(repeats)):
                    break
        if first is None:
            return
        row, shortness, text = first
        if watch.sighting is None:
            watch.sighting = page.sighting(row, text, -shortness)
        elif watch.sighting.line == page.line_number(row):
            repeats[row] -= 1  # more of a line that was too long for one block
        watch.sighting.count += sum(repeats.values())

    def _still_counting(self, watch: _Watch, count: int) -> bool:
        return count < watch.sign.at_least or (watch.counted and self._budget > 0)

    def _judge(self, watch: _Watch, phrase: Phrase, row: bytes) -> str | None:
        """The row as it should be shown, if it really is this sign."""
        sign, lower = watch.sign, row.lower()
        for match in itertools.islice(phrase.pattern.finditer(lower), MATCHES_TRIED_IN_A_LINE):
            # Of a very long row, only what is near the match has any bearing on it.
            start = 0 if match.end() < MAX_CHARACTERS else max(0, match.start() - 150)
            end = match.end() + MAX_CHARACTERS
            lead, near = lower[start : match.start()], lower[start:end]
            if not sign.in_warnings and _WARNING.search(lead):
                continue
            vetoes = watch.unless if sign.in_warnings else watch.unless + self._harmless_here
            if _QUOTED.search(lead) or any(veto.is_in(near) for veto in vetoes):
                continue
            text = clean(b"..." + row[start:end] if start else row[:end])
            if sign.regex_fits(text) and phrase.is_in(near):
                return text
        return None


def _sightings(watches: list[_Watch]) -> dict[Sign, Sighting]:
    return {watch.sign: watch.sighting for watch in watches if watch.sighting}


def _restart(watches: list[_Watch], wanted: _Wanted) -> _Wanted:
    for watch in watches:
        watch.sighting = None
    return {watch: wanted[watch] for watch in watches if watch in wanted}
