"""Decides whether a night is news, that is, worth a mail."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from buildkit.formats import Frozen
from buildkit.nightly.nights import Night
from buildkit.nightly.slowness import AllreduceHistory

News = Literal["failure", "not run", "recovery", "slow", "machine", "trouble"]


class Notice(Frozen):
    """A night, with the reasons to send it. It is sent only if `news` has one."""

    night: Night
    news: list[News]
    #: The nights before this one that failed or were not run, since the last good one.
    bad_nights: int
    last_good: datetime | None
    #: What went wrong beside the build, such as a record that could not be written.
    troubles: list[str]


def notice_of(
    night: Night, earlier: Iterable[Night], *, lost_nights: int, troubles: Sequence[str] = ()
) -> Notice:
    """`earlier` is newest first. Nights that did not run are news after `lost_nights` in a row."""
    for_outcomes, for_times = itertools.tee(earlier)
    bad, last_good = [], None
    for old in for_outcomes:
        if old.is_good:
            last_good = old.started
            break
        bad.append(old)
    lost = len(list(itertools.takewhile(lambda old: old.outcome == "not run", bad)))
    was_reported = lost >= lost_nights or lost < len(bad)
    history = night.slowdowns and night.allreduce and AllreduceHistory(for_times, night.allreduce)
    verdicts: dict[News, bool] = {
        "failure": night.outcome == "failed",
        "not run": night.outcome == "not run" and lost + 1 >= lost_nights,
        "recovery": night.is_good and was_reported,
        "slow": bool(history and any(map(history.is_news, night.slowdowns))),
        # A new commit is routine. A compiler or MPI that changed under the builds is not.
        "machine": night.outcome == "built" and bool({*night.machine_changes} & {*night.reasons}),
        "trouble": bool(troubles),
    }
    return Notice(
        night=night,
        news=[kind for kind, holds in verdicts.items() if holds],
        bad_nights=len(bad),
        last_good=last_good,
        troubles=list(troubles),
    )
