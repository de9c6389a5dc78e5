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
from buildkit.machine.environment import Environment
from buildkit.process import Completed, Runner
from buildkit.site.scheduler import JobSettings, SchedulerKind

#: `waiting` depends on another job, `stuck` can never start, and `gone` is no longer listed.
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
#: How Slurm, PBS and sites' own filters say that a user has too many jobs.
JOB_LIMIT = re.compile(r"MaxSubmit|GrpSubmit|too many .*jobs|would exceed|number of jobs", re.I)
CORRECT_SETTINGS = "Check the partition, time and options under `scheduler` in the manifest."


@dataclass(frozen=True)
class JobState:
    state: State
    #: The scheduler's own text.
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
    #: If false, the ranks get the site's default, which is often one core each.
    wants_whole_nodes: bool
    #: The GPUs that the ranks on each node need.
    gpus: int = 0
    #: Whether the job may go back to the queue, and run its script again.
    requeues: bool = False


@dataclass(frozen=True)
class After:
    """A job's dependencies, as job ids. A scheduler may also start a job that is not needed."""

    all_passed: Sequence[str] = ()
    all_failed: Sequence[str] = ()
    one_passed: Sequence[str] = ()


@dataclass(frozen=True)
class Cluster:
    kind: str
    #: A partition with GPUs if there is one, else the default partition.
    partition: str | None = None
    gpu_models: tuple[str, ...] = ()
    gpus_per_node: int = 0


@dataclass(frozen=True)
class Grant:
    """What the scheduler gave this job on this node. Zero means that it did not say."""

    cores: int = 0
    memory: int = 0
    gpus: int = 0
    #: When the job ends, in seconds since 1970.
    end_time: int = 0


@dataclass(frozen=True)
class BatchSystem(abc.ABC):
    """A scheduler's commands. Instance methods raise CommandError if it does not answer.

    Class methods work on a machine without the scheduler.
    """

    runner: Runner

    kind: ClassVar[SchedulerKind]
    submitter: ClassVar[str]
    directive: ClassVar[str]
    #: Commands shown to users: one sends SIGTERM to a job's script, and one cancels the job.
    stop_command: ClassVar[str]
    cancel_command: ClassVar[str]
    has_srun: ClassVar[bool] = False
    #: Matches a temporary refusal, such as during maintenance.
    temporary_refusal: ClassVar[re.Pattern[str]]
    #: A pattern for the start of its variables' names, without the underscore.
    variable_prefix: ClassVar[str]
    #: Matches the variables that describe a job, but not those that configure the commands.
    job_variables: ClassVar[str]
    #: Patterns for variables that sbatch or qsub reads. Modules' values for them are ignored.
    submitter_variables: ClassVar[Sequence[str]] = ()
    account_variables: ClassVar[Sequence[str]] = ()
    #: For partition, account, qos, nodes and time: a pattern that captures it in an option.
    option_patterns: ClassVar[Mapping[str, str]] = {}

    @classmethod
    @abc.abstractmethod
    def current_job(cls, environ: Mapping[str, str]) -> tuple[str, int] | None:
        """The id and the number of nodes of the job that this process runs in."""

    @classmethod
    @abc.abstractmethod
    def node_list(cls, environ: Mapping[str, str]) -> Path | tuple[str, str]:
        """This job's hosts: a host file, or a list and the name of its variable."""

    @classmethod
    def grant(cls, environ: Mapping[str, str]) -> Grant:
        return Grant()

    @classmethod
    def find_cluster(cls, environment: Environment, partition: str | None) -> Cluster | None:
        """None if this machine does not use this scheduler."""
        return None

    @classmethod
    def exported_setting(cls, key: str, environ: Mapping[str, str]) -> str | None:
        """The partition, account or qos that the user's variables give a job."""
        return None

    @classmethod
    def asks_for_gpus(cls, option: str) -> bool:
        return False

    @classmethod
    def with_enough_gpus(cls, option: str, per_node: int, nodes: int) -> str:
        """Increases a GPU request that is too small. A larger one is kept for `launch.args`."""
        return option

    @classmethod
    def options(cls, shape: JobShape) -> list[list[str]]:
        """Returns the site's options with their values, raising GPU requests to `shape.gpus`."""
        grouped = []
        for words in shape.settings.grouped_options:
            given = " ".join(words)
            enough = cls.with_enough_gpus(given, shape.gpus, shape.nodes)
            grouped.append(words if enough == given else enough.split(" ", len(words) - 1))
        return grouped

    @classmethod
    def times_requeued(cls, environ: Mapping[str, str]) -> int:
        return 0

    def check_can_requeue(self, job: str | None) -> None:
        """Raises unless this running job, or with None a new one, can requeue itself."""
        raise InputError(
            f"--requeue needs Slurm: a job from {self.submitter} cannot requeue itself.",
            fix="Leave out --requeue. The ranks still get time to save before the time limit. "
            "To resume, submit the same command again.",
        )

    def requeue(self, job: str) -> None:
        self.check_can_requeue(job)

    def header(self, shape: JobShape) -> str:
        lines = []
        for words in self._directives(shape):
            if bad := next((word for word in words if re.search("[\n\r]", word)), None):
                raise InputError(
                    f"The job setting {bad!r} contains a line break.", fix="Remove the line break."
                )
            lines.append(" ".join([self.directive, *map(_quoted, words)]) + "\n")
        return "".join(lines)

    def preamble(self, shape: JobShape) -> list[str]:
        """Shell lines that the job needs before its work."""
        return []

    def _run_submitter(
        self, words: Sequence[str], environ: Mapping[str, str], cwd: Path | None = None
    ) -> Completed:
        own = re.compile("|".join(["LC_ALL", *self.submitter_variables]))
        from_modules = {n: v for n, v in self.runner.env.items() if not own.fullmatch(n)}
        runner = Runner({**from_modules, **environ}, cwd=cwd, marks_children=False)
        program = shutil.which(self.submitter, path=self.runner.env["PATH"]) or self.submitter
        return runner.capture([program, *words], timeout=ANSWER_SECONDS, check=False)

    def refusal(self, done: Completed) -> BuildkitError:
        output = done.output[-1500:] or done.ending
        if done.timed_out or self.temporary_refusal.search(output):
            message = f"{self.submitter} is not accepting jobs now: {output}"
            return NotRunError(message, fix="Try again later.")
        fix = CORRECT_SETTINGS
        if re.search("account(?!ing)|project|allocation name", output, re.I):
            fix = "Give an account that you may charge, with --account or scheduler.account."
        return PreflightError(f"{self.submitter} refuses the job: {output}", fix=fix)

    @abc.abstractmethod
    def _directives(self, shape: JobShape) -> list[list[str]]: ...

    @abc.abstractmethod
    def check_submission(self, shape: JobShape, script: Path, environ: Mapping[str, str]) -> None:
        """Raises what `submit` is certain to raise, and submits nothing."""

    @abc.abstractmethod
    def submit(
        self, shape: JobShape, script: Path, environ: Mapping[str, str], after: After
    ) -> str:
        """Returns the job's id. The job inherits `environ`."""

    @abc.abstractmethod
    def states(self, jobs: Sequence[str]) -> dict[str, JobState]: ...

    @abc.abstractmethod
    def cancel(self, jobs: Sequence[str]) -> None: ...

    @abc.abstractmethod
    def seconds_left(self, job: str) -> float | None:
        """Returns infinity without a limit, and None if the scheduler reports no time."""


def number_in(environ: Mapping[str, str], name: str) -> int:
    return int(environ[name]) if environ.get(name, "").isdigit() else 0


def _quoted(word: str) -> str:
    """sbatch and qsub both split a directive at spaces, and honour quotes and backslashes."""
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


def clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
