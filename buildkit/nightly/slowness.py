"""Whether an allreduce is slower than its history by more than that history's own noise."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

from buildkit.nightly.nights import Allreduce, Night, Slowdown

_FEWEST_NIGHTS = 7
_MOST_NIGHTS = 30
#: However steady the history, less than this factor is not worth a mail.
_LEAST_FACTOR = 1.25
_OFTEN_SEEN = 0.85
_DEVIATIONS = 3.0
#: Turns the median absolute deviation into a normal distribution's standard deviation.
_MAD_TO_SIGMA = 1.4826
_FURTHER_PROOFS = 2


class AllreduceHistory:
    """The latest nights that measured on the same device and placement."""

    def __init__(self, nights: Iterable[Night], like: Allreduce) -> None:
        def is_like(night: Night) -> bool:
            other = night.allreduce
            return bool(other and (other.device, other.placement) == (like.device, like.placement))

        self._nights = list(itertools.islice(filter(is_like, nights), _MOST_NIGHTS))

    def slowdowns(self, first: Allreduce, again: Callable[[], Allreduce]) -> list[Slowdown]:
        """What is slow in each of up to three proofs. Noise seldom slows three in a row."""
        found = self._outliers(first.seconds)
        for _ in range(_FURTHER_PROOFS):
            if any(map(self.is_news, found)):
                more = again().seconds
                found = self._outliers({s.size: min(s.seconds, more[s.size]) for s in found})
        return found

    def is_news(self, slowdown: Slowdown) -> bool:
        """False if a recent night has reported it, and it has not doubled since."""
        lately = (old for night in self._nights[:_FEWEST_NIGHTS] for old in night.slowdowns)
        return all(
            slowdown.seconds > 2 * old.seconds for old in lately if old.size == slowdown.size
        )

    def _outliers(self, tonight: Mapping[int, float]) -> list[Slowdown]:
        found = []
        for size, seconds in tonight.items():
            times = (night.allreduce.seconds.get(size) for night in self._nights if night.allreduce)
            earlier = sorted(time for time in times if time)
            if len(earlier) >= _FEWEST_NIGHTS and seconds > _bound(earlier):
                usual = statistics.median(earlier)
                found.append(Slowdown(size=size, seconds=seconds, usual=usual, nights=len(earlier)))
        return found


def _bound(ascending: Sequence[float]) -> float:
    """The longest normal time. It uses logarithms and medians, so one bad night cannot raise it."""
    logs = [math.log(seconds) for seconds in ascending]
    middle = statistics.median(logs)
    noise = _MAD_TO_SIGMA * statistics.median(abs(log - middle) for log in logs)
    margin = 1 + _FEWEST_NIGHTS / len(logs)  # Few nights often understate the noise.
    # The deviation misses a regular minority of slower nights, such as those on distant nodes.
    often_seen = ascending[int(_OFTEN_SEEN * len(ascending))]
    return max(math.exp(middle + _DEVIATIONS * margin * noise), _LEAST_FACTOR * often_seen)
