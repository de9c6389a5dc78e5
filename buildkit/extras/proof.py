"""In the proof: two ranks use each extra, and it must bring no MPI but the build's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from buildkit import shipped
from buildkit.checks.installed_torch import other_mpis
from buildkit.errors import CommandError, ProofError
from buildkit.extras.failures import about_extra
from buildkit.files import scratch_beside
from buildkit.lock.lockfile import ExtraPin
from buildkit.payload.ranks import marked_lines
from buildkit.process import Runner
from buildkit.store.builds import Build
from buildkit.store.runs import Proof


def check_extras(build: Build, proof: Proof, runner: Runner, timeout: int) -> str:
    """Checks each extra with the proof's launcher command. Returns text for the summary."""
    launcher = proof.command[: proof.command.index(str(build.python))]
    results = []
    for extra in build.record.lock.extras:
        with about_extra(extra.name):
            results.append(_check(build, extra, launcher, proof.device != "cpu", runner, timeout))
    return f"; {', '.join(results)}" if results else ""


def _check(
    build: Build, extra: ExtraPin, launcher: Sequence[str], on_gpu: bool, runner: Runner, limit: int
) -> str:
    assert runner.cwd
    reports: list[dict[str, Any]] = []
    with scratch_beside(runner.cwd / "check") as folder:
        script = shipped.PAYLOAD / "extras" / f"use_{extra.name}.py"
        if extra.check is not None:
            script = folder / f"check_{extra.name}.py"
            script.write_text(extra.check, encoding="utf-8")
        is_used = script.is_file()
        program = [str(build.python), "-I", "-B", str(shipped.PAYLOAD / "run.py"), "extras.rank"]
        program += [extra.distribution or extra.name, "gpu" if on_gpu else "cpu"]
        done = runner.run(
            [*launcher, *program, *([script] if is_used else [])],
            timeout=limit,
            on_line=lambda line: reports.extend(marked_lines(line)),
            check=False,
        )
    # This comes first, because a second MPI is a likely cause of a crash.
    libraries = {file for report in reports for file in report["libraries"]}
    mpi = build.record.lock.toolchain.mpi
    if others := other_mpis(libraries, mpi):
        raise ProofError(
            f"It loads {others[0]}, and the build's MPI is {Path(mpi.library).resolve()}.",
            fix="In the extra's `env`, set the variable by which it finds its MPI. buildkit "
            "already sets MPICC, MPICXX, MPI_HOME and CMake's MPI paths.",
        )
    passed = sum(report["passed"] for report in reports)
    if not done.ok or passed != 2:
        ending = done.ending if not done.ok else f"ended early on {2 - passed} of 2 ranks"
        raise CommandError(
            f"Its {'check' if is_used else 'import'} {ending}.",
            fix="The log shows what it printed. To prove PyTorch alone, leave it out of `extras`.",
            output=done.output,
        )
    return f"{extra.name} {'used' if is_used else 'imported'}"
