"""Starts the programs of tests/ranks with an MPI's own launcher, and nothing of buildkit's."""

import functools
import json
import subprocess

from tests.driver import ROOT, Result

PROGRAMS = ROOT / "tests/ranks"
#: Ranks outnumber the cores here, so those that wait must not spin.
SHARED_CORES = {"OMP_NUM_THREADS": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


@functools.cache
def _activation(kit):
    return kit.run("env", "--site", "test").stdout


def run_activated(kit, *words, env=None, wrapper=(), seconds=600):
    """A command that is still running after `seconds` ends with status 124."""
    script = f'{_activation(kit)}\nexec timeout --kill-after=10 {seconds} "$@"'
    done = subprocess.run(
        [*wrapper, "bash", "-ec", script, "bash", *map(str, words)],
        cwd=kit.folder,
        env=kit.env | SHARED_CORES | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def mpirun(kit, ranks):
    """The words that start ranks with the launcher that proved the build."""
    runs = (json.loads(path.read_text()) for path in kit.home.glob("test/runs/*/result.json"))
    launcher = next(run["proof"]["command"][0] for run in runs if run.get("proof"))
    is_open_mpi = kit.last_lock()["toolchain"]["mpi"]["flavor"] == "openmpi"
    allow = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"] if is_open_mpi else []
    return [launcher, *allow, "-n", ranks]


def run_ranks(kit, program, ranks, *options, **settings):
    """Runs a program of checks, and returns its line `ok NAME` for each."""
    words = [*mpirun(kit, ranks), "python", PROGRAMS / program, ranks, *options]
    result = run_activated(kit, *words, **settings)
    assert result.code == 0, result.text
    return result.stdout


def run_ending(kit, *cases, seconds=200, **settings):
    words = [*mpirun(kit, 2), "python", PROGRAMS / "endings.py", *cases]
    return run_activated(kit, *words, seconds=seconds, **settings)
