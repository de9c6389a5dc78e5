"""What every scheduler is asked to do."""

from __future__ import annotations

import abc
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from buildkit.errors import BuildkitError, InputError, NotRunError, PreflightError
from buildkit.process import Completed, Runner
from buildkit.site.gpu_requests import with_enough_gpus
from buildkit.site.scheduler import JobSettings

#: `waiting` is for another job, `stuck` can never start, and `gone` the scheduler has forgotten.
State = Literal[
    "waiting",
    "queued",
    "stuck",
    "running",
    "completed",
    "failed",
    "cancelled",
    "out of time",
    "lost",
    "gone",
    "not needed",
    "unknown",
]
ANSWER_SECONDS = 120
#: A job gets these from the caller alone.
_OURS = re.compile(r"LC_ALL|SBATCH_\w+")
#: How Slurm, PBS and sites' own filters say that a user has too many jobs.
_JOB_LIMIT = re.compile(r"MaxSubmit|GrpSubmit|too many .*jobs|would exceed|number of jobs", re.I)
CORRECT_SETTINGS = "Correct `scheduler` in the manifest: its partition, time and options."


@dataclass(frozen=True)
class JobState:
    state: State
    #: In the scheduler's own words.
    reason: str = ""

    @property
    def is_live(self) -> bool:
        return self.state in ("waiting", "queued", "stuck", "running")

    def __str__(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


@dataclass(frozen=True)
class JobShape:
    name: str
    settings: JobSettings
    seconds: int
    nodes: int
    #: Ranks on each node.
    per_node: int
    output: Path
    #: Else the ranks get what the site gives by default, often a core each.
    wants_whole_nodes: bool
    #: The GPUs that the ranks on each node need.
    gpus: int = 0

    @property
    def options(self) -> list[list[str]]:
        """The site's own options, each with its values, and asking for at least `gpus`."""
        grouped = []
        for words in self.settings.grouped_options:
            given = " ".join(words)
            enough = with_enough_gpus(given, self.gpus, self.nodes)
            grouped.append(words if enough == given else enough.split(" ", len(words) - 1))
        return grouped


@dataclass(frozen=True)
class After:
    """When a job is of use, by the ids of earlier jobs. It starts no sooner, but maybe in vain."""

    all_passed: Sequence[str] = ()
    all_failed: Sequence[str] = ()
    one_passed: Sequence[str] = ()


@dataclass(frozen=True)
class BatchSystem(abc.ABC):
    """Questions raise CommandError if the scheduler does not answer."""

    runner: Runner

    submitter: ClassVar[str]
    prefix: ClassVar[str]
    #: Refusals that pass by themselves, such as during maintenance.
    passing: ClassVar[re.Pattern[str]]

    def header(self, shape: JobShape) -> str:
        lines = []
        for words in self._directives(shape):
            if bad := next((word for word in words if re.search("[\n\r]", word)), None):
                raise InputError(
                    f"A job script cannot hold the line break in {bad!r}.", fix="Remove it."
                )
            lines.append(" ".join([self.prefix, *map(_quoted, words)]) + "\n")
        return "".join(lines)

    def preamble(self, shape: JobShape) -> list[str]:
        """Shell lines that the job needs before its work."""
        return []

    def _ask_submitter(
        self, words: Sequence[str], environ: Mapping[str, str], cwd: Path | None = None
    ) -> Completed:
        from_modules = {n: v for n, v in self.runner.env.items() if not _OURS.fullmatch(n)}
        runner = Runner({**from_modules, **environ}, cwd=cwd, marks_children=False)
        program = shutil.which(self.submitter, path=self.runner.env["PATH"]) or self.submitter
        return runner.capture([program, *words], timeout=ANSWER_SECONDS, check=False)

    def refusal(self, done: Completed) -> BuildkitError:
        said = done.output[-1500:] or done.ending
        if done.timed_out or self.passing.search(said):
            return NotRunError(f"{self.submitter} takes no job now: {said}", fix="Try again later.")
        fix = CORRECT_SETTINGS
        if re.search("account(?!ing)|project|allocation name", said, re.I):
            fix = "Give an account that you may charge, with --account or scheduler.account."
        return PreflightError(f"{self.submitter} refuses the job: {said}", fix=fix)

    @abc.abstractmethod
    def _directives(self, shape: JobShape) -> list[list[str]]: ...

    @abc.abstractmethod
    def rehearse(self, shape: JobShape, script: Path, environ: Mapping[str, str]) -> None:
        """Raises what `submit` is certain to raise, and submits nothing."""

    @abc.abstractmethod
    def submit(
        self, shape: JobShape, script: Path, environ: Mapping[str, str], after: After
    ) -> str:
        """Returns the job's id. The job gets the caller's variables."""

    @abc.abstractmethod
    def states(self, jobs: Sequence[str]) -> dict[str, JobState]: ...

    @abc.abstractmethod
    def cancel(self, jobs: Sequence[str]) -> None: ...

    @abc.abstractmethod
    def seconds_left(self, job: str) -> float | None:
        """Infinite without a limit. None if the answer holds no time."""


def is_job_limit(refusal: BuildkitError) -> bool:
    return _JOB_LIMIT.search(refusal.message) is not None


def _quoted(word: str) -> str:
    """sbatch and qsub both split a directive at spaces, and honour quotes and backslashes."""
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


def clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
