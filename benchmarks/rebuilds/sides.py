"""The ways to build. Each prepares what is not timed, and returns what is."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.rebuilds.workload import Workload
from buildkit.compile.compiler_cache import unhashed_inputs
from buildkit.compile.progress import NINJA_STATUS
from buildkit.errors import InputError
from buildkit.files import remove
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import pass_through
from buildkit.process import Runner
from buildkit.store.packages import Wheelhouse
from buildkit.store.runs import RunResult
from buildkit.toolchain.build_variables import overlay
from buildkit.toolchain.cmake_pins import mpi_pins

_HIT = re.compile(
    r"^# .*?([^/\n]*)\n(?:[^#].*\n)*?(?:direct|preprocessed)_cache_hit$", re.MULTILINE
)
_ONE_SUM = (
    "import torch, torch.distributed as dist; dist.init_process_group('mpi'); "
    "dist.all_reduce(torch.ones(2)); dist.destroy_process_group()"
)
_CLEANING = (
    "git clean -fdx",
    "git submodule sync",
    "git submodule update --init --recursive",
    "make clean",
    "python setup.py clean",
)


@dataclass(frozen=True)
class Trial:
    """One scenario on one side."""

    workload: Workload
    scenario: str
    side: str
    overrides: Sequence[str]
    #: An earlier attempt was stopped, and this one continues its work.
    resumes: bool

    @property
    def log(self) -> Path:
        return self.workload.folder / "results" / f"{self.scenario}-{self.side}.log"


@dataclass(frozen=True)
class TimedBuild:
    run: Callable[[], None]
    #: Afterwards: the files compiled in all attempts, and each step's seconds.
    count: Callable[[], tuple[int, dict[str, float]]]


def script_runner(workload: Workload, lock: LockFile, log: Path) -> Runner:
    """Runs commands in the script's tree, with buildkit's build variables and with ccache."""
    home = workload.folder / "ccache"
    own = {
        "PATH": str(home / "venv/bin"),
        "MAX_JOBS": str(workload.jobs),
        "CMAKE_TOOLCHAIN_FILE": str(home / "mpi.cmake"),
        "USE_CCACHE": "OFF",
        **{f"CMAKE_{name}_COMPILER_LAUNCHER": "ccache" for name in ("C", "CXX", "CUDA")},
        "CCACHE_DIR": str(home / "ccache"),
        "CCACHE_MAXSIZE": "20G",
        # The rest makes ccache hash as it does under buildkit, whose tree then gets hits.
        "LC_ALL": "C.UTF-8",
        "CCACHE_BASEDIR": str(home),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_EXTRAFILES": str(home / "compiler-inputs.txt"),
    }
    return Runner(overlay(lock.variables | pass_through(os.environ), own), log, home / "pytorch")


def _require_same_compiler(workload: Workload, lock: LockFile) -> None:
    if (workload.folder / "ccache/compiler-inputs.txt").read_text() != unhashed_inputs(lock):
        raise InputError(
            "The compiler or its variables changed since the cold compile started.",
            fix="Use the earlier compiler and manifest, or start again in a new folder.",
        )


def published_script(trial: Trial) -> TimedBuild:
    """The published steps are joined by `;`, so the failure of a cleaning step is ignored."""
    workload, lock = trial.workload, trial.workload.lock(trial.overrides)
    home = workload.folder / trial.side
    tree, venv, statistics = home / "pytorch", home / "venv", trial.log.with_suffix(".ccache")
    setup = Runner(os.environ, workload.folder / "setup.log")
    if trial.scenario == "cold" and not trial.resumes:
        remove(home)
        packages = {p.name: p for p in [*lock.build_packages.packages, *lock.run_packages.packages]}
        wheelhouse = Wheelhouse(workload.downloads / "cache", lock.toolchain.python, setup)
        wheelhouse.make_venv(venv, packages.values())
        setup.run(["git", "clone", "--quiet", "--branch", trial.side, workload.repository, tree])
        (home / "compiler-inputs.txt").write_text(unhashed_inputs(lock))
    _require_same_compiler(workload, lock)
    (home / "mpi.cmake").write_text(mpi_pins(lock.toolchain.mpi))
    runner = script_runner(workload, lock, trial.log).with_env({"CCACHE_STATSLOG": str(statistics)})
    if not trial.resumes:
        statistics.write_text("")

    def run() -> None:
        runner.run(["git", "pull", "--quiet", "--ff-only"])
        for step in () if trial.resumes else _CLEANING:
            runner.run(step.split(), check=False)
        if lock.site.gpu.vendor == "rocm":
            runner.run(["python", "tools/amd_build/build_amd.py"])
        runner.run(["python", "setup.py", "install"])

    def count() -> tuple[int, dict[str, float]]:
        runner.with_cwd(venv).run(["python", "-c", "import torch.distributed"])
        if trial.scenario == "commit":
            workload.require_change_in(venv, trial.side)
        built = _objects_built(trial.log)
        # The other hits are CMake's test programs.
        hits = [name for name in _HIT.findall(statistics.read_text()) if name in built]
        return len(built) - len(hits), {}

    return TimedBuild(run, count)


def buildkit(trial: Trial) -> TimedBuild:
    """Unlike the script's, its time includes `doctor` and the proof on two ranks."""
    workload = trial.workload
    is_fresh = trial.scenario in ("colleague", "backend")
    home = workload.folder / (trial.scenario if is_fresh else trial.side)
    if not trial.resumes and (is_fresh or trial.scenario == "fill"):
        remove(home)
    variables = {}
    if trial.scenario == "fill":
        _require_same_compiler(workload, workload.lock())
        variables = {"CCACHE_DIR": str(workload.folder / "ccache/ccache"), "CCACHE_READONLY": "1"}
        if not trial.resumes:
            remove(workload.folder / "wheels")
    overrides = [f"build.jobs={workload.jobs}"]
    if trial.scenario == "backend":
        workload.buildkit(home, workload.folder / "setup.log", "fetch", "--site=local")
        arguments = ["--site=local", "--offline"]
    else:
        backend = "source" if trial.scenario == "source-backend" else "buildkit"
        # The repository already has the site's patches, except the precompiled headers.
        overrides += ["patches=[]", f"build.backend={backend}", *trial.overrides]
        overrides += [f"cache.wheels={workload.folder / 'wheels'}"]
        source = f"--source={workload.repository.as_uri()}"
        arguments = [f"--site={workload.site}", source, "--ref=buildkit", "--promote", "--here"]
    arguments += [f"--set={override}" for override in overrides]

    def count() -> tuple[int, dict[str, float]]:
        if trial.scenario == "commit":
            workload.require_change_in(next(home.glob("*/current")), trial.side)
        since = trial.log.with_suffix(".begun").stat().st_mtime
        files = sorted(home.glob("*/runs/*/result.json"))
        runs = [RunResult.load(file) for file in files if file.stat().st_mtime > since]
        steps = [step for run in runs for step in run.steps]
        logs = {Path(run.logs, "compile.log") for run in runs}
        hits = sum(step.cache.hits for step in steps if step.cache)
        built = sum(len(_objects_built(log)) for log in logs)
        return built - hits, {step.name: step.seconds for step in steps}

    if not trial.resumes:
        trial.log.with_suffix(".begun").touch()
    return TimedBuild(
        lambda: workload.buildkit(home, trial.log, "build", *arguments, **variables), count
    )


def bare_ranks(trial: Trial) -> TimedBuild:
    """The least that a proof can cost: the last proof's launcher and Python, and one small sum."""
    files = sorted(trial.workload.folder.glob("buildkit/*/runs/*/result.json"), reverse=True)
    command = next(proof.command for file in files if (proof := RunResult.load(file).proof))
    python = next(at for at, word in enumerate(command) if word.endswith("/bin/python"))
    runner = Runner(os.environ, trial.log, trial.log.parent)

    def run() -> None:
        runner.run([*command[: python + 1], "-c", _ONE_SUM])

    return TimedBuild(run, lambda: (0, {}))


def _objects_built(log: Path) -> list[str]:
    """The source names of the objects that the log shows being built."""
    lines = log.read_text(errors="replace").splitlines() if log.is_file() else []
    outputs = (Path(status[3]) for line in lines if (status := NINJA_STATUS.match(line)))
    return [output.stem for output in outputs if output.suffix == ".o"]
