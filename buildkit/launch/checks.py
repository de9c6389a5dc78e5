"""Before a launch: checks that every host answers, and has the same build and hardware."""

from __future__ import annotations

import json
import re
import shlex
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from buildkit.errors import InputError, PreflightError
from buildkit.launch.cores import CoreLayout
from buildkit.launch.hosts import is_this_host, name_some
from buildkit.launch.job import LaunchJob
from buildkit.launch.options import LaunchOptions
from buildkit.launch.runtime import Runtime
from buildkit.payload.node.identity import RANK_VARIABLES
from buildkit.payload.node.probe import describe_host, fingerprint
from buildkit.process import Runner

#: The probe's findings on one host, or under "fault" the reason why there are none.
Report = dict[str, Any]
#: The paths that every host must have just as this one does, each with a description.
Needed = Mapping[str, str]
_CONNECT_SECONDS = 10
_AT_ONCE = 64
_SKIP = "Leave those hosts out, or add --skip-checks to launch without this check."
_FIXES = {
    "cannot be reached": "`ssh HOST true` must work without a prompt: check the name, your key "
    "and known_hosts.",
    "lacks": "The build, the MPI and the working folder must be at the same path on every host.",
}


def _over_ssh(job: LaunchJob, runtime: Runtime, needed: Needed) -> dict[str, Report]:
    runner, hosts = Runner(job.launcher_env, cwd=job.cwd), list(job.placement.counts)
    paths = [f"{name}={runner.env.get(name, '')}" for name in ("PATH", "LD_LIBRARY_PATH")]
    # Quoted for the login shell, which ssh always puts in between.
    command = shlex.join(["env", *paths, "/bin/sh", "-c", _script(job, "0", "0")])
    ssh = ["ssh", "-x", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={_CONNECT_SECONDS}", "--"]

    def query(host: str) -> Report:
        if is_this_host(host):
            return describe_host(runtime.vendor, list(needed), runner.env)
        timeout = runtime.site.launch.timeout
        done = runner.capture([*ssh, host, command], timeout=timeout, check=False)
        reason = done.stderr.strip().rpartition("\n")[2].rstrip(".") or f"ssh {done.ending}"
        return _read(job, needed, done.stdout).get(0) or {"fault": f"cannot be reached: {reason}"}

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        return dict(zip(hosts, pool.map(query, hosts), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _through_launcher(job: LaunchJob, runtime: Runtime, needed: Needed) -> dict[str, Report]:
    """Probes through the launcher, since ssh may be blocked or miss a job's cores and GPUs."""
    rank = local_rank = ""
    for rank_name, local_name in reversed(RANK_VARIABLES[job.launcher.kind]):
        rank, local_rank = f"${{{rank_name}:-{rank}}}", f"${{{local_name}:-{local_rank}}}"
    job.folder.write(job.folder.hostfile.name, job.launcher.hostfile_text(job.placement))
    script = job.folder.write("probe.sh", _script(job, rank, local_rank) + "\n")
    done = Runner(job.launcher_env, cwd=job.cwd).capture(
        [*job.launcher_command, "/bin/sh", script], timeout=runtime.site.launch.timeout, check=False
    )
    by_rank = _read(job, needed, done.stdout)
    found = {host: by_rank[n] for n, host in enumerate(job.placement.hosts) if n in by_rank}
    stderr = " ".join(re.sub(r"-{5,}", "", done.stderr).split())[:600]
    fault = f"did not answer: {Path(job.launcher.path).name} {done.ending}. {stderr}".rstrip(". ")
    return {host: found.get(host) or {"fault": fault} for host in job.placement.counts}


def _script(job: LaunchJob, rank: str, local_rank: str) -> str:
    """Returns one line of sh. It must exit 0, or the launcher would kill the other probes."""
    probe = job.folder.command(job.python, "probe")
    return (
        f'[ "{local_rank}" = 0 ] || exit 0; '
        f"if [ ! -x {shlex.quote(job.python)} ]; then said=no-python; "
        f"elif [ ! -r {shlex.quote(probe[-1])} ]; then said=no-folder; "
        f"else said=$({shlex.join(probe)} 2>&1 | tail -n 1); fi; "
        f'printf \'\\nBUILDKIT-HOST %s %s\\n\' "{rank}" "$said"'
    )


def _read(job: LaunchJob, needed: Needed, output: str) -> dict[int, Report]:
    faults = {
        "no-python": f"lacks {needed[job.python]}",
        "no-folder": f"lacks {job.folder.path.parent}, which all hosts must share",
    }
    reports = {}
    for rank, said in re.findall(r"BUILDKIT-HOST (\d+) (.*)", output):
        try:
            reports[int(rank)] = dict(json.loads(said))
        except (ValueError, TypeError):
            reports[int(rank)] = {"fault": faults.get(said, f"cannot run {job.python}: {said}")}
    return reports


def _require_alike(reports: Mapping[str, Report], needed: Needed, *, in_job: bool) -> None:
    """Raises one error that names every host that fails or differs."""
    expected = [fingerprint(Path(path)) for path in needed]

    def fault_in_files(report: Report) -> str | None:
        for what, theirs, ours in zip(needed.values(), report["files"], expected, strict=True):
            if theirs is None:
                return f"lacks {what}"
            if theirs != ours:
                return f"differs from this host in {what}"
        return None

    faults: dict[str, list[str]] = {}
    for host, report in reports.items():
        if fault := report.get("fault") or fault_in_files(report):
            faults.setdefault(fault, []).append(host)
    traits = {h: _traits(r, in_job=in_job) for h, r in reports.items() if "fault" not in r}
    for values in zip(*traits.values(), strict=True):
        usual = Counter(values).most_common(1)[0][0]
        example = list(traits)[values.index(usual)]
        for host, trait in zip(traits, values, strict=True):
            if trait != usual:
                faults.setdefault(f"has {trait}, but {example} has {usual}", []).append(host)
    if faults:
        lines = [f"{name_some(hosts)} {fault}." for fault, hosts in faults.items()]
        fixes = [fix for start, fix in _FIXES.items() if any(f.startswith(start) for f in faults)]
        more = [f"There are {len(lines) - 10:,} more problems."] if lines[10:] else []
        raise PreflightError("\n".join(lines[:10] + more), fix=" ".join([*fixes, _SKIP]))


def _traits(report: Report, *, in_job: bool) -> list[str]:
    # In a job, usable cores are not compared, since each node's share may differ.
    usable = "" if in_job else f" ({len(report['sockets'])} cores usable)"
    counts: Counter[str] = Counter(report["gpus"])
    gpus = " and ".join(f"{count} x {model}" for model, count in counts.items())
    processor = f"{report['processor']} ({report['architecture']})"
    return [processor, f"{report['threads']} hardware threads{usable}", gpus or "no GPU"]


def check_hosts(job: LaunchJob, runtime: Runtime, options: LaunchOptions) -> dict[str, Report]:
    """A report for each host. Without checks, this host's report is used for all of them."""
    placement, container = job.placement, job.container
    needed = {job.python: f"Python, {job.python}", str(job.cwd): f"the working folder, {job.cwd}"}
    if build := runtime.build:
        needed[job.python] = needed[str(build.record_path)] = f"build {build.id}, {build.prefix}"
    if runtime.selection and (venv := runtime.selection.venv):
        needed[str(venv / "bin/python")] = f"the active environment, {venv}"
    if runtime.mpi and (not container or container.build):
        needed[runtime.mpi.library] = f"the MPI, {runtime.mpi.library}"
    for path in (container.program, container.image) if container else ():
        needed[path] = path
    if options.log_dir:
        needed[str(options.log_dir)] = f"the folder of --log-dir, {options.log_dir}"
    if options.dry_run or options.skip_checks:
        if not (options.dry_run or options.cores or any(map(is_this_host, placement.counts))):
            return {}
        here = describe_host(runtime.vendor, list(needed), job.launcher_env)
        return dict.fromkeys(placement.counts, here)
    job.folder.write("probe.json", job.description(vendor=runtime.vendor, paths=list(needed)))
    reports = (_through_launcher if placement.allocated else _over_ssh)(job, runtime, needed)
    _require_alike(reports, needed, in_job=bool(placement.allocated))
    return reports


def core_layouts(reports: Mapping[str, Report], options: LaunchOptions) -> dict[str, CoreLayout]:
    by_report: dict[int, CoreLayout] = {}
    for host, report in reports.items():
        if id(report) in by_report:
            continue
        counted = CoreLayout.counted(report["sockets"], report["near"])
        core_layout = by_report[id(report)] = counted.overridden(options)
        is_checked = not (options.dry_run or options.skip_checks)
        if is_checked and len(core_layout.cores) > len(counted.cores):
            raise InputError(
                f"--sockets and --cores ask for {len(core_layout.cores)} cores, but {host} has "
                f"only {len(counted.cores)} for this job.",
                fix="Lower them, or leave them out. --cores is the number of cores per socket.",
            )
    return {host: by_report[id(report)] for host, report in reports.items()}
