"""PBS Professional and OpenPBS."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from buildkit.errors import InputError
from buildkit.machine.environment import Environment
from buildkit.process import Completed
from buildkit.schedulers.base import (
    ANSWER_SECONDS,
    After,
    BatchSystem,
    Cluster,
    Grant,
    JobShape,
    JobState,
    clock,
    number_in,
)
from buildkit.site.values import wall_seconds

_ENDED_ALREADY = re.compile("Unknown Job Id|Job has finished")
_KILLED_FOR_WALLTIME, _KILLED_FOR_RESOURCES = -29, range(-28, -23)
#: 256 plus SIGTERM, which is how qdel ends a job.
_DELETED = 271
#: A moved job's substate once it has ended on the other server: terminated, finished or failed.
_ENDED_THERE = ("91", "92", "93")
_GPUS = re.compile(r"\bngpus=(\d+)")


class Pbs(BatchSystem):
    kind = "pbs"
    submitter = "qsub"
    directive = "#PBS"
    stop_command, cancel_command = "qsig -s TERM", "qdel"
    temporary_refusal = re.compile(
        r"cannot connect|Connection refused|not enabled|would exceed", re.I
    )
    variable_prefix = "PBS"
    job_variables = r"PBS_(?!CONF_FILE|DEFAULT|EXEC|SERVER)\w+|NCPUS"
    account_variables = ["PBS_ACCOUNT"]
    option_patterns = {
        "partition": r"^-q ?(\S+)",
        "account": r"^-A ?(\S+)",
        "nodes": r"select=(\d+)",
        "time": r"walltime=([\d:]+)",
    }

    @classmethod
    def current_job(cls, environ: Mapping[str, str]) -> tuple[str, int] | None:
        if not (job := environ.get("PBS_JOBID")):
            return None
        listing = cls.node_list(environ)
        hosts = set(listing.read_text().split()) if listing.is_file() else set()
        return job, len(hosts) or 1

    @classmethod
    def node_list(cls, environ: Mapping[str, str]) -> Path:
        return Path(environ.get("PBS_NODEFILE", "$PBS_NODEFILE"))

    @classmethod
    def grant(cls, environ: Mapping[str, str]) -> Grant:
        return Grant(cores=number_in(environ, "NCPUS") if "PBS_JOBID" in environ else 0)

    @classmethod
    def find_cluster(cls, environment: Environment, partition: str | None) -> Cluster | None:
        is_used = environment.environ.get("PBS_JOBID") or environment.which("pbsnodes")
        return Cluster(cls.kind, environment.environ.get("PBS_QUEUE")) if is_used else None

    @classmethod
    def asks_for_gpus(cls, option: str) -> bool:
        return _GPUS.search(option) is not None

    @classmethod
    def with_enough_gpus(cls, option: str, per_node: int, nodes: int) -> str:
        return _GPUS.sub(lambda match: f"ngpus={max(int(match[1]), per_node)}", option)

    def _directives(self, shape: JobShape) -> list[list[str]]:
        settings, options = shape.settings, self.options(shape)
        if settings.qos:
            raise InputError(
                "scheduler.qos is set, but PBS has no QOS setting.",
                fix="Remove it, and choose a queue with `partition`. If your site defines a "
                f"resource of that name, add `-l qos={settings.qos}` to `options`.",
            )
        given = " ".join(word for words in options for word in words)
        resources = {
            "select": f"{shape.nodes}:mpiprocs={shape.per_node}",
            "place": "scatter:excl",
            "walltime": clock(shape.seconds),
        }
        # PBS delivers its own file only when the job has ended, so the script writes `output`.
        own = {"-N": shape.name, "-q": settings.partition, "-A": settings.account}
        own |= {"-S": "/bin/bash", "-r": "n", "-j": "oe", "-o": shape.output.stem + ".pbs.log"}
        flags = [[flag, value] for flag, value in own.items() if value]
        flags += [["-l", f"{k}={v}"] for k, v in resources.items() if f"{k}=" not in given]
        return [*flags, ["-V"], *options]

    def preamble(self, shape: JobShape) -> list[str]:
        # A chunk without ncpus counts as one core, though the job has the whole node.
        chooses = any(re.search("ncpus=|place=", " ".join(words)) for words in self.options(shape))
        return [] if chooses else ["unset NCPUS OMP_NUM_THREADS"]

    def check_submission(self, shape: JobShape, script: Path, environ: Mapping[str, str]) -> None:
        """qsub has no dry run, so the job is submitted on hold and deleted."""
        self.cancel([self._qsub(["-h"], script, environ)])

    def submit(
        self, shape: JobShape, script: Path, environ: Mapping[str, str], after: After
    ) -> str:
        # PBS has no "any of these" dependency, so an unneeded job starts and exits at once.
        ended = [*after.all_failed, *after.one_passed]
        needs = f"afterany:{ended[-1]}" if ended else ":".join(["afterok", *after.all_passed])
        return self._qsub(["-W", f"depend={needs}"] if ":" in needs else [], script, environ)

    def _qsub(self, flags: list[str], script: Path, environ: Mapping[str, str]) -> str:
        done = self._run_submitter([*flags, str(script)], environ, script.parent)
        ids: list[str] = re.findall(r"^\d+(?:\.[\w.-]+)?$", done.stdout, re.M)
        if not done.ok or not ids:
            raise self.refusal(done)
        return ids[-1]

    def states(self, jobs: Sequence[str]) -> dict[str, JobState]:
        return {job: _state(self._attributes(job)) for job in jobs}

    def _attributes(self, job: str) -> dict[str, str]:
        done = self.runner.capture(["qstat", "-f", job], check=False)
        if "Job has finished" in done.stderr:  # Finished jobs are listed only with -x.
            done = self.runner.capture(["qstat", "-x", "-f", job], check=False)
        if _ended_already(done):
            return {}
        unfolded = done.checked().stdout.replace("\n\t", "")
        return dict(re.findall(r"^ +([\w.]+) = (.*)", unfolded, re.M))

    def cancel(self, jobs: Sequence[str]) -> None:
        done = self.runner.capture(["qdel", *jobs], timeout=ANSWER_SECONDS, check=False)
        if not _ended_already(done):
            done.checked()

    def seconds_left(self, job: str) -> float | None:
        attributes = self._attributes(job)
        if not (limit := attributes.get("Resource_List.walltime")):
            return None
        return wall_seconds(limit) - wall_seconds(attributes.get("resources_used.walltime", "0"))


def _ended_already(done: Completed) -> bool:
    complaints = done.stderr.strip().splitlines()
    return not done.ok and bool(complaints) and all(map(_ENDED_ALREADY.search, complaints))


def _state(attributes: Mapping[str, str]) -> JobState:
    letter, comment = attributes.get("job_state"), attributes.get("comment", "")
    if not letter:
        return JobState("gone")
    if letter in "FCX":
        return _ending(attributes.get("Exit_status"))
    if letter == "M":  # The job moved to another server, which reports back only when it ends.
        has_ended = attributes.get("substate") in _ENDED_THERE
        return JobState("gone") if has_ended else JobState("queued", comment or "moved")
    if letter not in "QHWT":
        return JobState("running")
    if re.match("Can Never Run|job held, too many failed attempts", comment):
        return JobState("stuck", comment)
    is_waiting = letter == "H" and "after" in attributes.get("depend", "")
    return JobState("waiting") if is_waiting else JobState("queued", comment)


def _ending(text: str | None) -> JobState:
    if text is None:  # Deleted before it ran.
        return JobState("cancelled")
    status, reason = int(text), f"Exit_status {text}"
    if status == _KILLED_FOR_WALLTIME:
        return JobState("out of time", reason)
    if status == _DELETED:
        return JobState("cancelled", reason)
    if status < 0 and status not in _KILLED_FOR_RESOURCES:
        return JobState("lost", reason)
    return JobState("failed" if status else "completed", reason)
