"""Shows a run's progress: a live bar on a terminal, and a few plain lines anywhere else."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from buildkit.cli.render.output import duration
from buildkit.pipeline.events import Reporter
from buildkit.store.runs import StepResult

_STYLES = {"done": "green", "reused": "green", "failed": "red", "interrupted": "red"}
_PLAIN_INTERVAL_SECONDS = 300
_SECONDS_BEFORE_ESTIMATE = 5


class ConsoleReporter(Reporter):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._bar: Progress | None = None
        self._name = ""
        self._first: tuple[float, int] | None = None
        self._last_line = 0.0
        self._notes: set[str] = set()

    def step_started(self, name: str) -> None:
        self._name, self._first, self._last_line = name, None, time.monotonic()
        if self._console.is_interactive:
            columns = (SpinnerColumn(), TextColumn(name), BarColumn(), TimeElapsedColumn())
            status = TextColumn("{task.description}")
            self._bar = Progress(*columns, status, console=self._console, transient=True)
            self._bar.add_task("", total=None)
            self._bar.start()
        elif name == "compile":  # The one step long enough to look like a hang.
            self._console.print(f"{name:<10} started")

    def progress(self, done: int, total: int, seconds_left: float | None = None) -> None:
        now = time.monotonic()
        if not self._first or done < self._first[1]:  # A nested or restarted ninja counts anew.
            self._first = (now, done)
        elapsed, finished = now - self._first[0], done - self._first[1]
        text = f"{done}/{total}"
        if seconds_left is None and finished and elapsed > _SECONDS_BEFORE_ESTIMATE:
            seconds_left = elapsed / finished * (total - done)
        if seconds_left:
            text += f", about {duration(seconds_left)} left"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=text)
        elif now - self._last_line > _PLAIN_INTERVAL_SECONDS:
            self._last_line = now
            self._console.print(f"{self._name:<10} {text}")

    def step_finished(self, result: StepResult) -> None:
        self._end_bar()
        status = (f"{result.status:<8}", _STYLES.get(result.status, "yellow"))
        rest = f"{duration(result.seconds):>7}  {result.detail}".rstrip()
        self._console.print(Text.assemble(f"{result.name:<10} ", status, rest))

    def job_changed(self, text: str) -> None:
        self._end_bar()  # A job that was killed never finished its step.
        self._console.print(text, style="bold")

    def note(self, text: str) -> None:
        if text not in self._notes:  # Each job of a chain runs the checks.
            self._notes.add(text)
            self._console.print(f"note: {text}", style="yellow")

    def _end_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
