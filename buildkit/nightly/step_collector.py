"""A night's steps, gathered from all its runs."""

from __future__ import annotations

from collections.abc import Callable

from buildkit.pipeline.events import Reporter
from buildkit.store.runs import CacheUse, StepResult


class StepCollector(Reporter):
    """Keeps one result for each step, and passes everything on."""

    def __init__(self, inner: Reporter, on_step: Callable[[str], None]) -> None:
        self._inner, self._on_step = inner, on_step
        self._steps: dict[str, StepResult] = {}
        #: Set once the build is proved. A repeated proof then counts only if it fails.
        self.steps_are_final = False
        #: The latest step, if it failed or was cut short.
        self.unfinished_step: StepResult | None = None

    @property
    def steps(self) -> list[StepResult]:
        return list(self._steps.values())

    def step_started(self, name: str) -> None:
        self._on_step(name)
        self._inner.step_started(name)

    def progress(self, done: int, total: int, seconds_left: float | None = None) -> None:
        self._inner.progress(done, total, seconds_left)

    def step_finished(self, result: StepResult) -> None:
        is_unfinished = result.status in ("failed", "not tested", "interrupted")
        self.unfinished_step = result if is_unfinished else None
        if is_unfinished or not self.steps_are_final:
            earlier = self._steps.get(result.name)
            self._steps[result.name] = _merged(earlier, result) if earlier else result
        self._inner.step_finished(result)

    def job_changed(self, text: str) -> None:
        self._inner.job_changed(text)

    def note(self, text: str) -> None:
        self._inner.note(text)


def _merged(first: StepResult, second: StepResult) -> StepResult:
    """A step that one job did and a later job reused counts as done."""
    uses = [step.cache for step in (first, second) if step.cache]
    cache = CacheUse(hits=sum(u.hits for u in uses), misses=sum(u.misses for u in uses))
    reported = first if (first.status, second.status) == ("done", "reused") else second
    seconds = round(first.seconds + second.seconds, 2)
    return reported.model_copy(update={"seconds": seconds, "cache": cache if uses else None})
