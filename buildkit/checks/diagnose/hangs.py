"""Whether a run had stopped working before its log ended."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import dropwhile, pairwise, takewhile

from buildkit.checks.diagnose.rules import RuleSet, Sign
from buildkit.checks.diagnose.sighting import Sighting
from buildkit.checks.diagnose.tone import is_aftermath, is_one_of

_TIMESTAMP = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[T ]+(\d\d):(\d\d):(\d\d)")
_LEAST_SILENCE = 15 * 60
_PAUSES_IN_A_SILENCE = 5
_LINES_AFTER_THE_LAST_TIMESTAMP = 10
_TIME_ZONE_STEP = 30 * 60


def waiting_in(sign: Sign, lines: Sequence[Sighting]) -> Sighting | None:
    """The first of the lines with which a run's output ends, if they all show this sign."""
    rest = dropwhile(lambda s: is_aftermath(s.text) and not sign.is_in(s.text), reversed(lines))
    waits = list(takewhile(lambda s: sign.is_in(s.text), (s for s in rest if s.text)))
    return replace(waits[-1], count=len(waits)) if len(waits) >= sign.at_least else None


def silence_before(cut: Sighting, rules: RuleSet) -> tuple[Sighting, int] | None:
    """The last line with a time, and the seconds from it to `cut`, if that is far too long."""
    raw = cut.bytes_above.decode(errors="replace").split("\n")[-2::-1]
    above = [(s, _seconds(text)) for s, text in zip(cut.upwards(), raw, strict=False)]
    own = [(s, time) for s, time in above if not is_one_of(rules.endings, s.text)]
    times = [time for _, time in own if time]
    if not (end := _seconds(cut.text)) or not times:
        return None
    untimed = [s.text for s, _ in takewhile(lambda pair: not pair[1], own)]
    has_worked = any(is_one_of(rules.progress, text) for text in untimed)
    if has_worked or len(untimed) > _LINES_AFTER_THE_LAST_TIMESTAMP:
        return None
    silence = end - times[0]
    pause = max([30, *(later - earlier for later, earlier in pairwise(times))])
    # A program may log in another time zone than the scheduler.
    is_time_zone = silence % _TIME_ZONE_STEP <= min(2 * pause, _TIME_ZONE_STEP / 6)
    if is_time_zone or silence < max(_LEAST_SILENCE, _PAUSES_IN_A_SILENCE * pause):
        return None
    return own[len(untimed)][0], silence


def _seconds(text: str) -> int:
    """0 if the text has no time."""
    try:
        found = _TIMESTAMP.findall(text)[-1]
        return int(datetime.fromisoformat("{}-{}-{}T{}:{}:{}+00:00".format(*found)).timestamp())
    except (IndexError, ValueError):
        return 0
