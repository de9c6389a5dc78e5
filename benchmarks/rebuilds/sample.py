"""Compares cold compiles on a seeded sample of objects, since a whole one takes hours.

buildkit configures a tree with the site's precompiled headers. The script's command for an object
is the same command without them.
"""

from __future__ import annotations

import json
import random
import re
import resource
import shlex
from pathlib import Path

from benchmarks.rebuilds.workload import Workload
from buildkit.files import remove
from buildkit.formats import Stored
from buildkit.payload.build_patterns import CMAKE_CACHE_ENTRY
from buildkit.process import Runner

_SIZE, _SEED = 40, 0
_USES_PCH = re.compile(r" (-Xclang )?-include(-pch)? (-Xclang )?\S*cmake_pch\S*")


class Sample(Stored):
    """All times are CPU seconds."""

    FORMAT = "buildkit-benchmark-sample"

    #: The number of objects that the sample was drawn from.
    population: int
    precompiled_headers: float
    #: Each object's time for the script, for the script with an empty ccache, and for buildkit.
    objects: dict[str, tuple[float, float, float]] = {}

    @property
    def is_done(self) -> bool:
        return len(self.objects) == min(_SIZE, self.population)

    @property
    def totals(self) -> tuple[float, float, float]:
        """buildkit's total includes the sample's share of making the precompiled headers."""
        script, ccache, buildkit = map(sum, zip(*self.objects.values(), strict=True))
        share = self.precompiled_headers * len(self.objects) / self.population
        return script, ccache, buildkit + share


def sample_path(folder: Path) -> Path:
    return folder / "results/sample.json"


def measure_sample(workload: Workload) -> None:
    """Resumes at the next object after a stop."""
    path, home = sample_path(workload.folder), workload.folder / "sample"
    if (sample := Sample.load_if_intact(path)) and sample.is_done:
        return
    log = path.with_suffix(".log")
    print(f"Compiling the sample; its log is {log}", flush=True)
    workload.buildkit(home, log, "build", f"--site={workload.site}", "--until=configure", "--here")
    (database,) = home.glob("*/trees/*/pytorch/build/compile_commands.json")
    cache = home / "empty-ccache"
    runner = Runner(workload.lock().variables | {"CCACHE_DIR": str(cache)}, log, database.parent)
    commands = {entry["output"]: entry["command"] for entry in json.loads(database.read_text())}
    headers = {name: commands.pop(name) for name in list(commands) if "cmake_pch" in name}
    if not sample:
        _generate_sources(runner, database.parent)
        seconds = sum(_cpu_seconds(runner, command) for command in headers.values())
        sample = Sample(population=len(commands), precompiled_headers=seconds)
    for name in random.Random(_SEED).sample(sorted(commands), min(_SIZE, len(commands))):
        if name in sample.objects:
            continue
        remove(cache)
        (database.parent / name).parent.mkdir(parents=True, exist_ok=True)
        ours, plain = commands[name], _USES_PCH.sub("", commands[name])
        script, ccache = _cpu_seconds(runner, plain), _cpu_seconds(runner, f"ccache {plain}")
        buildkit = ccache if ours == plain else _cpu_seconds(runner, f"ccache {ours}")
        objects = sample.objects | {name: (script, ccache, buildkit)}
        sample = sample.model_copy(update={"objects": objects})
        sample.save(path)


def _generate_sources(runner: Runner, build: Path) -> None:
    cache = dict(CMAKE_CACHE_ENTRY.findall((build / "CMakeCache.txt").read_text()))
    rules = (build / "build.ninja").read_text()
    targets = re.findall(r"^build (cmake_object_order_depends_target_\S+):", rules, re.MULTILINE)
    runner.run([cache["CMAKE_MAKE_PROGRAM"], *targets])


def _cpu_seconds(runner: Runner, command: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    runner.run(shlex.split(command))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
