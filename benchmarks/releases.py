"""Time `status` and `report` over a generated history of ten years of nights.

    python benchmarks/releases.py [--nights 3650] [--repeats 5]
    python benchmarks/releases.py --nights 60 --sites alpha beta gamma --page nights.html

Each night has a build run, and a proof run if it got so far. The builds are FAKE: records with
inventories, and no PyTorch. Each figure is of a whole command, from its start to its exit. The
exit status is 1 if a median misses its goal.
"""

from __future__ import annotations

import argparse
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from buildkit.lock.lockfile import KEY_VERSION, LockFile
from buildkit.nightly.nights import Allreduce, Commit, Night, NightFailure, Slowdown, save_night
from buildkit.site.layout import Layout
from buildkit.store.builds import Build, Builds, Record
from buildkit.store.runs import CacheUse, Diagnosis, Kind, Proof, RunResult, StepResult, now

COMMAND = str(Path(sys.executable).with_name("buildkit"))
GOAL_SECONDS = {"status": 2.0, "report": 5.0}
MANIFEST = "source: {git: /nowhere}\nmpi: {}\n"
#: About as many files as PyTorch and its requirements have.
FILES_IN_A_BUILD = 15_000
LARGE = 64 << 20
FAULTS = {
    "compile": Diagnosis(
        log="compile.log",
        cause="compiler-error",
        line=48_211,
        text="ProcessGroupMPI.cpp:412:17: error: 'getTimeout' was not declared in this scope",
        explanation="The source does not compile.",
        fix="Build an earlier commit with --ref, or patch this one.",
    ),
    "smoke": Diagnosis(
        log="smoke.log",
        cause="missing-library",
        line=3,
        text="python: error while loading shared libraries: libucp.so.0: cannot open shared object",
        explanation="A library that the MPI needs is not on the loader's path.",
        fix="Add its module to `modules`.",
    ),
}


def fake_lock(site: str, **manifest: Any) -> LockFile:
    compiler = {"path": "/usr/bin/gcc", "version": "13.2", "digest": "0"}
    wrapper = {"path": "/usr/bin/mpicc", "include_dirs": [], "libraries": {}}
    python = {"executable": "", "base": "/usr/bin/python3", "version": "", "abi": "", "include": ""}
    mpi = {"home": "/usr", "flavor": "mvapich", "version": "4.1", "c": wrapper, "cxx": wrapper}
    no_packages = {"request": "", "packages": []}
    return LockFile.model_validate(
        {
            "site_name": site,
            "manifest": {"source": {"git": "/nowhere"}, "mpi": {}, **manifest},
            "source": {"kind": "git", "location": "/nowhere", "ref": "main"},
            "release": "2.8.0",
            "patches": [],
            "toolchain": {
                "platform": "",
                "python": python,
                "c": compiler,
                "cxx": compiler,
                "mpi": {**mpi, "header": "", "library": "/usr/lib/libmpi.so", "digest": "0"},
                "toolkit": None,
                "libraries": {},
            },
            "variables": {},
            "build_packages": no_packages,
            "run_packages": no_packages,
            "key_version": KEY_VERSION,
        }
    )


def fake_build(
    layout: Layout, name: str, created: datetime, *, files: int = 1, run: str = "", **manifest: Any
) -> Build:
    build, lock = Build(layout.builds / name), fake_lock(layout.site, **manifest)
    build.python.parent.mkdir(parents=True)
    build.python.symlink_to(lock.toolchain.python.base)
    for number in range(files):
        (build.prefix / f"{number}.{'py' if number % 300 else 'so'}").touch()
    facts = {"id": name, "created": created, "run": run, "lock": lock, "mutable": lock.is_mutable}
    facts |= {"compile_key": "", "build_key": "", "tool": "0", "trial": False}
    build.complete(Record.model_validate({**facts, "lacks": [], "wheel": None}))
    return build


def step(name: str, status: Any = "done", seconds: float = 1, **more: Any) -> StepResult:
    return StepResult(name=name, status=status, seconds=seconds, **{"detail": "", **more})


def fake_proof(seconds: dict[int, float]) -> Proof:
    return Proof(device="cuda", placement="two nodes", hosts=[], command=[], seconds=seconds)


def fake_run(
    layout: Layout,
    kind: Kind,
    started: datetime,
    build: str | None,
    steps: Sequence[StepResult] = (),
    proof: Proof | None = None,
    logs: str = "",
) -> RunResult:
    name = f"{started:%Y%m%d-%H%M%S}.000-{kind}-0000"
    failed = next((step for step in steps if step.status == "failed"), None)
    run = RunResult(
        id=name,
        kind=kind,
        started=started,
        host="login1",
        tool="0",
        logs=logs or str((layout.logs or layout.runs) / name),
        finished=started + timedelta(seconds=sum(step.seconds for step in steps)),
        exit_code=(5 if kind == "build" else 6) if failed else 0,
        error=f"The {failed.name} step exited with status 1." if failed else None,
        build=build,
        steps=list(steps),
        proof=proof,
    )
    run.save(layout.runs / name / "result.json")
    return run


def _build_steps(rng: random.Random, is_new: bool, fails: bool) -> list[StepResult]:
    steps = [
        step("preflight", seconds=rng.uniform(4, 7)),
        step("fetch", seconds=rng.uniform(9, 40)),
    ]
    if not is_new:
        return [*steps, *(step(name, "reused", 0) for name in ("configure", "compile", "install"))]
    misses = round(3200 * rng.choice([0.02, 0.05, 0.1, 0.3, 0.9]) * rng.uniform(0.7, 1.1))
    cache = CacheUse(hits=3200 - misses, misses=misses)
    steps.append(step("configure", seconds=rng.uniform(80, 130)))
    if fails:
        return [*steps, step("compile", "failed", 700, cache=cache, diagnosis=FAULTS["compile"])]
    return [
        *steps,
        step("compile", "done", 300 + misses * 1.2, cache=cache),
        step("install", seconds=95),
    ]


def fake_night(layout: Layout, started: datetime, rng: random.Random, current: str) -> Night:
    facts: dict[str, Any] = {
        "id": f"{started:%Y%m%d-%H%M%S}",
        "site": layout.site,
        "host": "login1",
    }
    facts |= {"started": started, "finished": started, "current": current}
    fate = rng.choices(["new", "same", "compile", "smoke", "queue"], [45, 46, 4, 2, 3])[0]
    if fate == "queue":
        failure = NightFailure(exit_code=69, error="No job started within 20 hours.")
        return Night(**facts, outcome="not run", failure=failure)
    is_new, commit = fate in ("new", "compile"), f"{rng.getrandbits(160):040x}"
    build = f"2.8.0-{commit[:8]}" if is_new else current
    runs = [fake_run(layout, "build", started, build, _build_steps(rng, is_new, fate == "compile"))]
    if is_new:
        commits = [Commit(id=commit, author="", subject="Add a timeout to MPI work")]
        facts |= {"commit": commit, "commits": commits, "commit_count": 1}
        facts["reasons"] = [f"the source is now at {commit[:10]}"]
    if fate == "smoke":
        steps = [step("verify", seconds=20), step("smoke", "failed", 9, diagnosis=FAULTS["smoke"])]
        runs.append(fake_run(layout, "proof", runs[0].finished, build, steps))
    elif fate != "compile":
        is_slow = rng.random() < 0.03
        seconds = {8: rng.gauss(31e-6, 2e-6), LARGE: rng.gauss(6e-3 if is_slow else 3e-3, 1e-4)}
        steps = [step("verify", seconds=20), step("smoke", seconds=rng.uniform(25, 40))]
        steps.append(step("promote", "done" if is_new else "reused", 0.1))
        runs.append(fake_run(layout, "proof", runs[0].finished, build, steps, fake_proof(seconds)))
        allreduce = Allreduce(device="cuda", placement="two nodes", seconds=seconds)
        slowdown = Slowdown(size=LARGE, seconds=seconds[LARGE], usual=3e-3, nights=20)
        facts |= {"current": build, "allreduce": allreduce, "slowdowns": [slowdown] * is_slow}
    last = runs[-1]
    facts["finished"] = last.finished
    if last.error:
        facts["failure"] = NightFailure(
            exit_code=last.exit_code, error=last.error, step=fate, diagnosis=FAULTS[fate]
        )
    return Night(
        **facts,
        outcome="failed" if last.error else "built" if is_new else "unchanged",
        build=build,
        runs=[run.id for run in runs],
        steps=[step for run in runs for step in run.steps],
    )


def fake_history(layout: Layout, nights: int, *, files: int = 1) -> None:
    """Its builds are the last three and the first, whose proof is the furthest to seek."""
    rng = random.Random(layout.site)
    built: dict[str, datetime] = {}
    today = now().replace(hour=2, minute=0, second=0, microsecond=0)
    current = "2.8.0-00000000"
    for age in range(nights, 0, -1):
        night = fake_night(layout, today - timedelta(days=age), rng, current)
        save_night(layout, night)
        current = night.current or current
        built.setdefault(current, night.finished)
    for name in dict.fromkeys([next(iter(built)), *list(built)[-3:]]):
        build = fake_build(layout, name, built[name], files=files)
    Builds(layout).make_current(build)


def _timed(argv: Sequence[str], env: dict[str, str]) -> tuple[float, float]:
    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = time.perf_counter(), cpu()
    subprocess.run([COMMAND, *argv], env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - before[0], cpu() - before[1]


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `status` and `report`.")
    parser.add_argument("--nights", type=int, default=3650)
    parser.add_argument("--sites", nargs="+", default=["generated"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--page", help="keep the report here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for site in arguments.sites:
            (home / f"{site}.yaml").write_text(MANIFEST)
            fake_history(Layout(site, home, home, None), arguments.nights, files=FILES_IN_A_BUILD)
        env = {**os.environ, "BUILDKIT_HOME": folder, "BUILDKIT_SITES": folder}
        sites = [word for site in arguments.sites for word in ("--site", site)]
        page = arguments.page or str(home / "report.html")
        commands = {"status": sites[:2], "report": [*sites, "--days", "99999", "--output", page]}
        runs = len(list(home.glob("*/runs/*")))
        print(f"{runs:,} runs; {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        start = statistics.median(_timed(["--version"], env)[1] for _ in range(arguments.repeats))
        is_met = True
        for task, flags in commands.items():
            times = [_timed([task, *flags], env) for _ in range(arguments.repeats)]
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            cost = f"CPU {cpu:.2f} s, {cpu / start:.1f} times that of --version"
            print(f"{task}: {wall:.2f} s ({cost}), goal {GOAL_SECONDS[task]:g} s")
            is_met &= wall < GOAL_SECONDS[task]
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
