"""Collecting what Slurm or PBS knows about a job."""

import re
from pathlib import Path

from ..text import first_match
from .collection import Collection
from .logs import add_log
from .scripts import add_files_of_script


def add_job(collection: Collection, job: str, scripts: bool = True) -> None:
    """Adds the scheduler's record of a job, the job's output and, under Slurm, its script."""
    collection.index["job"] = job
    about = "the scheduler's record of job " + job
    if collection.which("scontrol") and "PBS_JOBID" not in collection.environ:
        is_known = _add_slurm_job(collection, job, about, scripts)
    else:
        is_known = _add_pbs_job(collection, job, about)
    if not is_known:
        collection.note(f"The scheduler gave no record of job {job}.")


def _add_slurm_job(collection: Collection, job: str, about: str, scripts: bool) -> bool:
    fields = "State,WorkDir,JobID,Partition,ExitCode,Elapsed,Timelimit,MaxRSS,ReqMem,NodeList"
    commands = [["scontrol", "show", "job", job], ["sacct", "-P", "-j", job, "-o", fields]]
    # scontrol forgets a job minutes after its end.
    shown, accounted = collection.report("job.txt", about, *commands)
    state = first_match(r"JobState=(\w+)", shown) or first_match(r"\A.*\n(\w+)", accounted)
    start = Path(
        first_match(r"WorkDir=(.*)", shown) or first_match(r"\A.*\n.*?\|(.*?)\|", accounted)
    )
    collection.index["job_state"] = state
    named = {log.replace("%j", job) for log in re.findall(r"Std(?:Out|Err)=(.+)", shown)}
    for log in sorted(map(Path, named)) or start.glob(f"*[-._o]{job}.*"):
        add_log(collection, log, "the job's output")
    for command in (["scontrol", "write", "batch_script", job, "-"], ["sacct", "-B", "-j", job]):
        script = "".join(collection.capture(command).stdout.partition("#!")[1:]) if scripts else ""
        if script:
            collection.add(f"scripts/job-{job}.sh", script, "the job's script")
            add_files_of_script(collection, script, [start])
            break
    return bool(state)


def _add_pbs_job(collection: Collection, job: str, about: str) -> bool:
    # qstat folds long lines in the middle of words, and lists every variable of the job.
    shown = collection.capture(["qstat", "-xf", job]).stdout.replace("\n\t", "")
    if shown:
        collection.add("job.txt", re.sub(r" *Variable_List = .*\n?", "", shown), about)
    for log in sorted(set(re.findall(r"(?:Output|Error)_Path = [^:\n]*:(.+)", shown))):
        add_log(collection, Path(log), "the job's output")
    return bool(shown)
