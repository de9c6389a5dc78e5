"""One pass over a log, noting where each sign is first seen and how often."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from buildkit.checks.diagnose.line_cleanup import MAX_CHARACTERS, clean
from buildkit.checks.diagnose.pages import Page
from buildkit.checks.diagnose.phrases import Phrase, index_of, parse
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
_MATCHES_TRIED_IN_A_ROW = 20
# How far above a job's failed ending an error may be and still be taken for its reason.
_LINES_TO_THE_ENDING = 200

# What comes before a match, when the line only quotes the message: a shell trace, a compiler's
# excerpt, source code in a traceback or a patch, or a commit's subject.
_QUOTED = re.compile(
    rb"(?:^|\] |: )\s*(?:\++ |\d* +\| |raise |assert |#sbatch|# (?!.*(?:failed|error))[a-z])"
    rb"|\b(?:print|printf|fprintf|echo|grep|torch_check)[ (]+(?:stderr, |-\w+ |f)?[\"']"
    rb"|head is now at "
)
_WARNING = re.compile(rb"warning(?: ?:| #|\])|: (?:note|remark):")


@dataclass
class Evidence:
    """All that one log showed."""

    sightings: dict[Sign, Sighting]
    mentions: set[str]
    """The `with` and `without` phrases that occur in it."""
    last_alarm: Sighting | None
    """The last error, where no ending says that the run failed and it is near the log's end."""
    last_line: Sighting | None


@dataclass(eq=False)
class _Watch:
    """A sign with its phrases parsed, and what the current log has shown of it."""

    sign: Sign
    counted: bool = False
    forgivable: bool = False
    """A later line that reports success cancels it."""
    lasting: bool = False
    """Not even a finished build cancels it."""
    sighting: Sighting | None = None
    unless: list[Phrase] = field(init=False)
    unless_has_digits: bool = field(init=False)

    def __post_init__(self) -> None:
        self.unless = _parse_all(self.sign.unless)
        self.unless_has_digits = any(phrase.has_digits for phrase in self.unless)


_Wanted = dict[_Watch, list[Phrase]]
"""The phrases of each watch whose words all occur in a page."""


def _parse_all(texts: Iterable[str]) -> list[Phrase]:
    return [phrase for text in texts for phrase in parse(text)]


class Scanner:
    """Looks for every sign of a rule set at once, in one log after another."""

    def __init__(self, rules: RuleSet) -> None:
        self._endings = [_Watch(sign) for sign in rules.endings]
        self._successes = [_Watch(sign) for sign in rules.successes]
        self._installs = [_Watch(sign) for sign in rules.installs]
        self._progress = {_Watch(sign): _parse_all(sign.any) for sign in rules.progress}
        self._errors = [_Watch(sign, counted=True, forgivable=True) for sign in rules.errors]
        self._rules: list[_Watch] = []
        for rule in rules.rules:
            for sign in rule.match:
                lasting = rule.level_of(sign) == "silent"
                watch = _Watch(sign, counted=True, forgivable=rule.forgives(sign), lasting=lasting)
                self._rules.append(watch)
        self._failures = [*self._endings, *self._errors, *self._rules]
        self._watched = [*self._successes, *self._installs, *self._failures]
        self._watches: dict[Phrase, list[_Watch]] = defaultdict(list)
        self._conditions: dict[Phrase, str] = {}
        for watch in self._watched:
            for phrase in _parse_all(watch.sign.any):
                self._watches[phrase].append(watch)
        for watch in (*self._watched, *self._progress):
            for text in (*watch.sign.with_, *watch.sign.without):
                self._conditions.update(dict.fromkeys(parse(text), text))
        self._harmless = dict.fromkeys(_parse_all(rules.harmless))
        work = itertools.chain.from_iterable(self._progress.values())
        self._index = index_of((*self._watches, *self._conditions, *self._harmless, *work))
        self._harmless_here: list[Phrase] = []
        self._budget = self._rejections = 0
        self._forgiven: dict[Sign, Sighting] = {}
        self._put_off: tuple[Page, int, _Wanted, list[Phrase]] | None = None

    def scan(self, blocks: Iterable[Block]) -> Evidence:
        for watch in self._failures:
            watch.sighting = None
        self._budget, self._rejections = _COUNTING_BUDGET, 0
        self._forgiven, self._put_off = {}, None
        mentions: set[str] = set()
        page: Page | None = None
        wanted: _Wanted = {}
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
            wanted = defaultdict(list)
            for phrase in possible:
                for watch in self._watches.get(phrase, ()):
                    if mentions.isdisjoint(watch.sign.without):
                        wanted[watch].append(phrase)
            self._read(page, wanted)
        self._catch_up()
        last_alarm = last_line = None
        if page and self._ended_at() is None:
            last_alarm, last_line = self._weigh_the_end(page, wanted, mentions), page.last_line()
        sightings = {w.sign: w.sighting for w in self._failures if w.sighting}
        return Evidence(self._wrongly_forgiven() | sightings, mentions, last_alarm, last_line)

    def _weigh_the_end(self, page: Page, wanted: _Wanted, mentions: set[str]) -> Sighting | None:
        """Returns the last page's last error, unless work follows it: that forgives them all."""
        forgivable = [watch for watch in self._failures if watch.forgivable]
        if not any(watch.sighting for watch in forgivable):
            return None
        alarms = [*self._errors, *(w for w in self._rules if w.sighting and not w.lasting)]
        row = self._last_row(alarms, wanted, page)
        if self._shows_work(page if row is None else page.after(row), mentions):
            _restart(forgivable, wanted)
        elif row is not None:
            return replace(page.sighting(row, clean(page.row(row))), count=1)
        return None

    def _shows_work(self, page: Page, mentions: set[str]) -> bool:
        for watch, phrases in self._progress.items():
            if watch.sign.allows(mentions):
                watch.sighting = None
                self._look_for(watch, phrases, page)
                if watch.sighting and watch.sighting.count >= watch.sign.at_least:
                    return True
        return False

    def _ended_at(self) -> int | None:
        return min((w.sighting.line for w in self._endings if w.sighting), default=None)

    def _wrongly_forgiven(self) -> dict[Sign, Sighting]:
        """One rank may report success between another's error and the job's failed ending."""
        ended = self._ended_at()
        if ended is None or any(w.sighting and w.sighting.line < ended for w in self._errors):
            return {}
        return {
            sign: sighting
            for sign, sighting in self._forgiven.items()
            if sighting.line > ended - _LINES_TO_THE_ENDING
        }

    def _read(self, page: Page, wanted: _Wanted) -> None:
        """What follows a finished install is put off, as one in the next page would cancel it."""
        if (row := self._last_row(self._installs, wanted, page)) is None:
            self._catch_up()
            self._search(page, wanted)
            return
        self._look_for_all({w: wanted[w] for w in wanted if w.lasting}, page)
        wanted = _restart([w for w in self._watched if not w.lasting], wanted)
        self._forgiven, self._put_off = {}, (page, row, wanted, self._harmless_here)

    def _catch_up(self) -> None:
        if self._put_off:
            harmless = self._harmless_here
            page, row, wanted, self._harmless_here = self._put_off
            self._search(page.after(row), wanted)
            self._put_off, self._harmless_here = None, harmless

    def _search(self, page: Page, wanted: _Wanted) -> None:
        """Errors that a run survived are not why it failed, so a success restarts the search."""
        self._look_for_all(wanted, page)

        # A script that goes on after its job was declared failed has not survived anything.
        ended = self._ended_at()
        forgivable = [watch for watch in self._failures if watch.forgivable]
        if (ended and ended <= page.line_number(0)) or not any(w.sighting for w in forgivable):
            return
        if wanted.keys().isdisjoint(self._successes):
            return
        running = page.above(ended) if ended else page
        if (row := self._last_row(self._successes, wanted, running)) is not None:
            self._forgiven = {w.sign: w.sighting for w in forgivable if w.sighting}
            self._look_for_all(_restart(forgivable, wanted), page.after(row))

    def _last_row(self, watches: list[_Watch], wanted: _Wanted, page: Page) -> int | None:
        last = -1
        for watch in watches:
            for phrase in wanted.get(watch, ()):
                rows = page.rows_upwards(phrase, in_warnings=watch.sign.in_warnings, below=last)
                last = next((r for r in rows if self._judge(watch, phrase, page.row(r))), last)
        return last if last >= 0 else None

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
        for match in itertools.islice(phrase.pattern.finditer(lower), _MATCHES_TRIED_IN_A_ROW):
            # Of a very long row, only what is near the match has any bearing on it.
            start = 0 if match.end() < MAX_CHARACTERS else max(0, match.start() - 150)
            end = match.end() + MAX_CHARACTERS
            lead, near = lower[start : match.start()], lower[start:end]
            if not sign.in_warnings and _WARNING.search(lead):
                continue
            vetoes = watch.unless if sign.in_warnings else watch.unless + self._harmless_here
            if _QUOTED.search(lead) or any(veto.pattern.search(near) for veto in vetoes):
                continue
            text = clean(b"..." + row[start:end] if start else row[:end])
            if sign.regex is None or sign.regex.search(text):
                return text
        return None


def _restart(watches: list[_Watch], wanted: _Wanted) -> _Wanted:
    for watch in watches:
        watch.sighting = None
    return {watch: wanted[watch] for watch in watches if watch in wanted}
