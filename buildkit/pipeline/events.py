"""The events that the pipeline reports. This base class ignores them."""

from __future__ import annotations

from buildkit.store.runs import StepResult


class Reporter:
    def step_started(self, name: str) -> None:
        """A step begins."""

    def progress(self, done: int, total: int, seconds_left: float | None = None) -> None:
        """The current step has finished `done` of its `total` commands."""

    def step_finished(self, result: StepResult) -> None:
        """A step ended, well or not."""

    def job_changed(self, text: str) -> None:
        """A scheduler's job waits in the queue, or has started."""

    def note(self, text: str) -> None:
        """Something that the user should know."""
