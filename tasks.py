"""The library's tasks, and the developers' own."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from invoke.collection import Collection
from invoke.exceptions import Exit

try:
    from buildkit.cli.command import command
    from buildkit.cli.program import main
    from buildkit.cli.tasks import TASKS
    from buildkit.errors import InputError

    if __name__ != "__main__":  # A plain `invoke`. Tasks import these only when they run.
        for package in ("filelock", "installer", "jinja2", "pydantic", "tenacity", "yaml"):
            __import__(package)
except (ImportError, SyntaxError, TypeError) as error:  # The last two come from an old Python.
    launcher = Path(__file__).resolve().with_name("invoke")
    print(f"error: {sys.executable} cannot load buildkit: {error}.", file=sys.stderr)
    again = shlex.join(
        ["./invoke" if launcher.parent == Path.cwd() else str(launcher), *sys.argv[1:]]
    )
    print(
        f"fix: Use buildkit's own launcher, which installs its packages: {again}", file=sys.stderr
    )
    sys.exit(3)

ROOT = Path(__file__).resolve().parent


def _python(*arguments: str) -> int:
    # Not the library's runner: these need the terminal and the developer's whole environment.
    return subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, check=False).returncode


@command(
    quick="Run only the tests that build nothing and need no cluster, in about a minute.",
    slow="Run the tests that download gigabytes, in place of the others.",
    gpu="Run the tests that need a GPU, in place of the others.",
    match="Run only the tests that match, as with pytest -k.",
)
def test(slow: bool = False, gpu: bool = False, match: str = "", quick: bool = False) -> None:
    """Run the tests. One that lacks a component skips, or fails when $CI is set.

    Example: ./invoke test --match manifest
    """
    tiers = {"quick": quick, "slow": slow, "gpu": gpu}
    asked = [name for name, is_asked in tiers.items() if is_asked]
    marks = " or ".join(asked) or "not slow and not gpu"
    # One more than the cores, since some tests wait for Slurm's or cron's clock.
    workers = [f"--numprocesses={min(len(os.sched_getaffinity(0)) + 1, 6)}", "--dist=loadgroup"]
    raise Exit(code=_python("pytest", *workers, "-m", marks, "-k", match))


@command()
def lint() -> None:
    """Run ruff, strict mypy, import-linter and clang-format, and check the manual's links.

    Example: ./invoke lint
    """
    checks = [("ruff", "check"), ("ruff", "format", "--check"), ("mypy",), ("mkdocs", "build")]
    codes = [_python(*check) for check in checks]
    cxx = sorted(ROOT.glob("buildkit/payload/backend/csrc/**/*.[ch]pp"))
    formatter = Path(sys.executable).with_name("clang-format")
    codes.append(subprocess.run([formatter, "--dry-run", "-Werror", *cxx], check=False).returncode)
    if not (linter := Path(sys.executable).with_name("lint-imports")).exists():
        raise InputError("import-linter needs Python 3.11.", fix="Lint with a newer Python.")
    layers = subprocess.run([linter, "--no-logo"], cwd=ROOT, check=False)
    raise Exit(code=max(layers.returncode, *codes))


@command()
def docs() -> None:
    """Write the generated files: the task and manifest references, the schema and collector.py.

    Example: ./invoke docs
    """
    pages = ("tools.generate_manifest_docs", "tools.generate_task_docs")
    codes = [*(_python(tool, "docs") for tool in pages), _python("tools.generate_collector")]
    raise Exit(code=max(codes))


@command(
    folder="Holds the source, each side's build and the results. About 25 GB.",
    scenario="Only this row of the table, such as cold, unchanged, commit or mpi.",
    side="Only buildkit or ccache.",
    site="The site whose source and toolchain are used.",
    jobs="Compilers run at once, on every side. Default: one a core.",
    file="The source file that the new commit changes.",
    other_mpi="An override, as KEY=VALUE, that chooses the other MPI. Repeatable. Default: MPICH.",
    report="Run nothing, and only print the table.",
)
def benchmark(
    folder: str = "",
    scenario: str = "",
    side: str = "",
    site: str = "debian",
    jobs: int = 0,
    file: str = "aten/src/ATen/native/Sorting.cpp",
    other_mpi: Sequence[str] = (),
    report: bool = False,
) -> None:
    """Time builds and rebuilds against the published script. Takes hours, and resumes.

    Example: ./invoke benchmark --folder /srv/benchmark --scenario commit --side buildkit
    """
    if not folder:
        raise InputError("The benchmark needs a folder.", fix="Add --folder with a new one.")
    sys.path.insert(0, str(ROOT))
    from benchmarks.rebuilds import table
    from benchmarks.rebuilds.workload import Workload

    mpi = other_mpi or ("mpi.cc=mpicc.mpich", "launch.launcher=mpirun.mpich")
    jobs = jobs or len(os.sched_getaffinity(0))
    workload = Workload(Path(folder).resolve(), site, jobs, file, mpi)
    if not report:
        table.measure(workload, scenario, side)
    print("\n".join(table.report(workload.folder)))


namespace = Collection(*TASKS, test, lint, docs, benchmark)

if __name__ == "__main__":
    main(namespace)
