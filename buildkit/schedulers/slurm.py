"""Slurm."""

from __future__ import annotations

import functools
import math
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from buildkit.errors import BuildkitError, CommandError, InputError, PreflightError
from buildkit.machine.environment import Environment
from buildkit.process import Completed
from buildkit.schedulers.base import (
    ANSWER_SECONDS,
    CORRECT_SETTINGS,
    After,
    BatchSystem,
    Cluster,
    Grant,
    JobShape,
    JobState,
    State,
    clock,
    number_in,
)
from buildkit.site.values import WALL_TIME, wall_seconds

_ENDINGS: dict[str, State] = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "OUT_OF_MEMORY": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "out of time",
    **dict.fromkeys(("BOOT_FAIL", "DEADLINE", "NODE_FAIL", "PREEMPTED"), "lost"),
}
#: Slurm accepts a job with one of these reasons, but leaves it pending forever. InvalidAccount is
#: left out, because Slurm 23.11 also shows it for valid jobs.
_NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|DependencyNeverSatisfied"
    r"|(Account|QOS)NotAllowed|(Assoc|QOS)(Max\w+PerJob\w*|Min\w+)"
)
#: `--test-only` also fails while nodes are down, which a real job would only wait out.
_NODES_DOWN = re.compile(r"allocation failure: (Requested node config|Required node not avail)")
_REASON_SECONDS = 4
_CORES_CHOSEN = re.compile(r"-c|--cpus-per-|--exclusive|--oversubscribe|-s$")
#: sbatch lets such a variable overrule the script.
_SHAPING_VARIABLES = "TIMELIMIT JOB_NAME OUTPUT ERROR EXPORT REQUEUE WAIT ARRAY_INX"
_CONFIG_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf")
#: In each pattern, group 1 is the text before the GPU count. --gres may omit the count.
_GPUS_PER_NODE = re.compile(
    r"(--gres[= ](?:\S*,)?gpu(?::(?!\d+(?:,|$))[\w.-]+)?)(?::(\d+))?(?=,|$)"
    r"|(--gpus-per-node[= ](?:[\w.-]+:)?)(\d+)"
)
_GPUS_PER_JOB = re.compile(r"((?:--gpus[= ]|-G ?)(?:[\w.-]+:)?)(\d+)$")


class Slurm(BatchSystem):
    kind = "slurm"
    submitter = "sbatch"
    directive = "#SBATCH"
    stop_command, cancel_command = "scancel --batch --signal=TERM", "scancel"
    has_srun = True
    temporary_refusal = re.compile(
        r"Unable to contact|Socket timed out|temporarily|Zero Bytes|inactive or drain"
        r"|MaxSubmit|submissions? disabled|too many simultaneous",
        re.I,
    )
    variable_prefix = "SLURMD?"
    job_variables = r"SLURMD?_(?!CONF|JWT|MPI_TYPE|TIME_FORMAT)\w+"
    submitter_variables = [r"SBATCH_\w+"]
    account_variables = ["SBATCH_ACCOUNT", "SLURM_JOB_ACCOUNT", "SALLOC_ACCOUNT"]
    option_patterns = {
        "partition": r"^(?:--partition[= ]|-p ?)(\S+)",
        "account": r"^(?:--account[= ]|-A ?)(\S+)",
        "qos": r"^(?:--qos[= ]|-q ?)(\S+)",
        "nodes": r"^(?:--nodes[= ]|-N ?)(\d+)",
        "time": r"^(?:--time[= ]|-t ?)(\S+)",
    }

    @classmethod
    def current_job(cls, environ: Mapping[str, str]) -> tuple[str, int] | None:
        nodes = environ.get("SLURM_JOB_NUM_NODES") or environ.get("SLURM_NNODES") or "1"
        return (job, int(nodes)) if (job := environ.get("SLURM_JOB_ID")) else None

    @classmethod
    def node_list(cls, environ: Mapping[str, str]) -> tuple[str, str]:
        hosts = environ.get("SLURM_JOB_NODELIST") or environ.get("SLURM_NODELIST", "")
        return hosts, "$SLURM_JOB_NODELIST"

    @classmethod
    def grant(cls, environ: Mapping[str, str]) -> Grant:
        number = functools.partial(number_in, environ)
        cores = number("SLURM_CPUS_ON_NODE")
        memory = (number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * cores) * 1024**2
        return Grant(cores, memory, number("SLURM_GPUS_ON_NODE"), number("SLURM_JOB_END_TIME"))

    @classmethod
    def find_cluster(cls, environment: Environment, partition: str | None) -> Cluster | None:
        environ, sinfo = environment.environ, environment.which("sinfo")
        current = environ.get("SLURM_JOB_PARTITION")
        # A workstation may have the distribution's Slurm package, and no cluster.
        is_set_up = "SLURM_CONF" in environ or any(Path(name).exists() for name in _CONFIG_FILES)
        if sinfo and (is_set_up or Path(sinfo).resolve().parent != Path("/usr/bin")):
            command = [sinfo, "--noheader", "--format=%P %G"]
            if (done := environment.runner().capture(command, timeout=10, check=False)).ok:
                return _parse_cluster(done.stdout, partition or current)
        return Cluster(cls.kind, current) if environ.get("SLURM_JOB_ID") else None

    @classmethod
    def exported_setting(cls, key: str, environ: Mapping[str, str]) -> str | None:
        return environ.get(f"SBATCH_{key.upper()}")

    @classmethod
    def asks_for_gpus(cls, option: str) -> bool:
        is_counted = _GPUS_PER_NODE.search(option) or _GPUS_PER_JOB.match(option)
        return bool(is_counted) or "--gpus-per-task" in option

    @classmethod
    def with_enough_gpus(cls, option: str, per_node: int, nodes: int) -> str:
        def raised(match: re.Match[str]) -> str:
            start, given = (f"{match[1]}:", match[2] or "1") if match[1] else (match[3], match[4])
            return match[0] if int(given) >= per_node else f"{start}{per_node}"

        if total := _GPUS_PER_JOB.match(option):
            return f"{total[1]}{max(int(total[2]), per_node * nodes)}"
        return _GPUS_PER_NODE.sub(raised, option)

    def _directives(self, shape: JobShape) -> list[list[str]]:
        settings, options = shape.settings, self.options(shape)
        if any(re.match("-M|--cluster(?!-)", words[0]) for words in options):
            raise InputError(
                "scheduler.options has --clusters, with which buildkit cannot follow its jobs.",
                fix="Remove it, and export SLURM_CLUSTERS, which all of Slurm's commands read.",
            )
        folder = str(shape.output.parent)
        # A backslash anywhere in the path turns the % patterns off, and is then dropped.
        special = "\\" if "\\" in folder else "%"
        own = {
            "job-name": shape.name,
            "chdir": folder,
            "output": str(shape.output).replace(special, special * 2),
            "open-mode": "append",
            "nodes": shape.nodes,
            "ntasks-per-node": shape.per_node,
            "time": clock(shape.seconds),
            "partition": settings.partition,
            "account": settings.account,
            "qos": settings.qos,
            "export": "ALL",
        }
        flags = [f"--{name}={value}" for name, value in own.items() if value]
        flags.append("--requeue" if shape.requeues else "--no-requeue")
        if shape.wants_whole_nodes and not any(_CORES_CHOSEN.match(words[0]) for words in options):
            flags.append("--exclusive")
        return [*([flag] for flag in flags), *options]

    def check_submission(self, shape: JobShape, script: Path, environ: Mapping[str, str]) -> None:
        done = self._sbatch(shape, ["--test-only", str(script)], environ)
        if not done.ok and not _NODES_DOWN.search(done.output):
            raise self.refusal(done)
        if not done.ok or shape.seconds > self._time_limit(shape.settings.partition):
            self._test_with_real_job(shape, self.submit(shape, script, environ, After()))

    def _time_limit(self, partition: str | None) -> float:
        listing = self.runner.capture(["sinfo", "--noheader", "--format=%P %l"], check=False).stdout
        name = re.escape(partition) + r"\*?" if partition else r"\S+\*"
        limit = re.search(rf"^{name} ({WALL_TIME})$", listing, re.M)
        return wall_seconds(limit[1]) if limit else math.inf

    def _test_with_real_job(self, shape: JobShape, job: str) -> None:
        """Checks a real job's pending reason and cancels it, since a QOS may lift a limit."""
        try:
            deadline = time.monotonic() + _REASON_SECONDS
            while (state := self.states([job])[job]) == JobState("queued"):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.5)
        finally:
            self.cancel([job])
        if state.state == "stuck":
            raise PreflightError(
                f"The job {shape.name} (nodes: {shape.nodes}, time: {clock(shape.seconds)}) could "
                f"never start. Slurm's reason is {state.reason}.",
                fix=CORRECT_SETTINGS,
            )

    def submit(
        self, shape: JobShape, script: Path, environ: Mapping[str, str], after: After
    ) -> str:
        each = [f"afterok:{job}" for job in after.all_passed]
        each += [f"afternotok:{job}" for job in after.all_failed]
        needs = "?".join(f"afterok:{job}" for job in after.one_passed) or ",".join(each)
        flags = [f"--dependency={needs}", "--kill-on-invalid-dep=yes"] if needs else []
        done = self._sbatch(shape, ["--parsable", *flags, str(script)], environ)
        # Some sites' sbatch prints a banner first.
        ids: list[str] = re.findall(r"^(?:Submitted batch job )?(\d+)(?:;.*)?$", done.stdout, re.M)
        if not done.ok or not ids:
            raise self.refusal(done)
        return ids[-1]

    def refusal(self, done: Completed) -> BuildkitError:
        error = super().refusal(done)
        if "Could not establish a configuration source" in done.output:
            error.fix = "Slurm is not set up on this host. Run this on a login node."
        return error

    def _sbatch(self, shape: JobShape, words: list[str], environ: Mapping[str, str]) -> Completed:
        chosen = [key for key in ("partition", "account", "qos") if getattr(shape.settings, key)]
        overruling = {f"SBATCH_{name.upper()}" for name in (*chosen, *_SHAPING_VARIABLES.split())}
        env = {name: value for name, value in environ.items() if name not in overruling}
        return self._run_submitter(words, env)

    def states(self, jobs: Sequence[str]) -> dict[str, JobState]:
        command = ["squeue", "--noheader", "--all", "--states=all", "--format=%i|%T|%r"]
        done = self.runner.capture([*command, f"--jobs={','.join(jobs)}"], check=False)
        found = {} if "Invalid job id" in done.stderr else _parse(done.checked().stdout)
        if forgotten := [job for job in jobs if job not in found]:
            found |= self._from_accounting(forgotten)
        return {job: found.get(job, JobState("gone")) for job in jobs}

    def _from_accounting(self, jobs: Sequence[str]) -> dict[str, JobState]:
        """The controller forgets a job within minutes. Not every site keeps accounts."""
        command = ["sacct", "--noheader", "--allocations", "--parsable2", "--format=JobID,State"]
        try:
            listed = _parse(self.runner.capture([*command, f"--jobs={','.join(jobs)}"]).stdout)
        except CommandError:
            return {}
        return {job: state for job, state in listed.items() if not state.is_live}

    def cancel(self, jobs: Sequence[str]) -> None:
        self.runner.capture(["scancel", "--quiet", *jobs], timeout=ANSWER_SECONDS)

    @classmethod
    def times_requeued(cls, environ: Mapping[str, str]) -> int:
        return number_in(environ, "SLURM_RESTART_COUNT")

    def check_can_requeue(self, job: str | None) -> None:
        if not job:
            return
        shown = self.runner.capture(["scontrol", "show", "job", job], check=False).stdout
        if re.search(r"\b(Requeue|BatchFlag)=0\b", shown):
            raise InputError(
                f"--requeue: job {job} is interactive, or was submitted with requeueing off.",
                fix="Add --submit, or submit a script with `sbatch --requeue --open-mode=append`.",
            )

    def requeue(self, job: str) -> None:
        done = self.runner.capture(["scontrol", "requeue", job], check=False)
        if not done.ok:
            raise CommandError(
                f"Slurm did not queue job {job} again: {done.output or done.ending}",
                fix="Submit the same command to resume.",
            )

    def seconds_left(self, job: str) -> float | None:
        command = ["squeue", "--noheader", "--format=%L", f"--jobs={job}"]
        left = self.runner.capture(command, timeout=5).stdout.strip()
        if left == "UNLIMITED":
            return math.inf
        return wall_seconds(left) if re.fullmatch(r"(\d+-)?\d+(:\d+){1,2}", left) else None


def _parse(listing: str) -> dict[str, JobState]:
    states = {}
    for job, word, reason in re.findall(r"^(\d+)\|([A-Z_]+)[^|\n]*\|?(.*)", listing, re.M):
        if word in _ENDINGS:
            states[job] = JobState(_ENDINGS[word], word)
        elif word != "PENDING":
            states[job] = JobState("running")
        elif reason == "Dependency":
            states[job] = JobState("waiting")
        else:
            state: State = "stuck" if _NEVER_STARTS.fullmatch(reason) else "queued"
            states[job] = JobState(state, "" if reason == "None" else reason)
    return states


def _parse_cluster(listing: str, current: str | None) -> Cluster:
    rows = [line.split(maxsplit=1) for line in listing.splitlines() if len(line.split()) > 1]
    rows.sort(
        key=lambda row: (row[0].rstrip("*") != current, "gpu" not in row[1], "*" not in row[0])
    )
    if not rows:
        return Cluster("slurm")
    partition = rows[0][0]
    resources = " ".join(row[1] for row in rows if row[0] == partition).lower()
    gpus = re.findall(r"\bgpu:(?:([^:,\s(]+):)?(\d+)", resources)
    models = tuple(model for model, _ in gpus)
    counts = Counter(int(count) for _, count in gpus).most_common(1)
    return Cluster("slurm", partition.rstrip("*"), models, counts[0][0] if counts else 0)
