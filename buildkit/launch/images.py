"""Puts a launch in a container image, after checking the torch and the MPI in that image."""

from __future__ import annotations

import re
import shutil
from dataclasses import replace
from pathlib import Path

from buildkit import shipped
from buildkit.errors import InputError, PreflightError
from buildkit.launch.containers import Container, find_container
from buildkit.launch.folder import LaunchFolder
from buildkit.launch.job import LaunchJob
from buildkit.launch.options import LaunchOptions
from buildkit.launch.runtime import Runtime
from buildkit.mpi.detection import FoundMpi
from buildkit.payload.ranks import marked_lines
from buildkit.process import Runner
from buildkit.releases.selection import Selection, refuse_other_environment
from buildkit.store.builds import Build

_DESCRIBE = (
    'printf "BUILDKIT-PYTHONPATH %s\\n" "$PYTHONPATH"; '
    'exec "$(command -v python || command -v python3)" -B "$0"'
)
_DRIVER_MISSING = re.compile(r"lib(cuda|nvidia-ml)\.so\S*: cannot open")
_IMPORT_SECONDS = 300
_MAKE_IMAGE = "`buildkit container` writes a definition file for such an image."


def inspect_image(
    container: Container, build: Build | None, folder: LaunchFolder, runner: Runner
) -> tuple[Container, str | None]:
    """Returns the container, with the build bound in if needed, and the MPI that torch loads.

    The MPI is None if torch cannot be imported on this host for lack of a GPU driver.
    """
    script = shutil.copy(shipped.PAYLOAD / "describe_image.py", folder.path)
    for attempt in [container, *([container.with_build(build)] if build else [])]:
        command = [*attempt.command(), "/bin/sh", "-c", _DESCRIBE, script]
        done = runner.with_env(attempt.variables(runner.env)).capture(
            command, timeout=_IMPORT_SECONDS, check=False
        )
        found = re.search(r"BUILDKIT-PYTHONPATH (.*)", done.stdout)
        report = {k: v for line in marked_lines(done.stdout) for k, v in line.items()}
        inspected = replace(
            attempt, python_path=found[1] if found else "", torch=report.get("torch")
        )
        if _DRIVER_MISSING.search(done.stderr):
            return inspected, None
        if report.get("mpi"):
            return inspected, report["mpi"]
        if report.get("torch") and "mpi" in report:
            raise PreflightError(
                f"The torch in {container.image} has no MPI backend.",
                fix=f"Use an image without torch, or one that holds your build. {_MAKE_IMAGE}",
            )
        output = " ".join(done.stderr.strip().splitlines()[-2:]) or "it has no torch"
        # The image's torch is broken. Do not hide that by falling back to the build.
        if "Traceback" in done.stderr:
            break
    raise PreflightError(
        f"torch cannot be imported in {container.image}: {output}",
        fix="The image needs either a torch with the MPI backend, or the system libraries that "
        f"the site's build uses. {_MAKE_IMAGE}",
    )


def judge_mpi_inside(inside: str, outside: FoundMpi, image: str) -> str | None:
    """Raises if the launcher cannot start the image's MPI. Returns a note if it may be slow."""
    ours = f"{outside.flavor} {outside.version}"
    open_mpi = re.match(r"Open MPI v(\d+)", inside)
    major = outside.version.partition(".")[0]
    is_older = open_mpi and major.isdigit() and int(open_mpi[1]) < int(major)
    if bool(open_mpi) != (outside.family.lineage == "Open MPI") or is_older:
        raise PreflightError(
            f"{image} has {inside}, which the launcher of the site's MPI ({ours}) cannot start.",
            fix=f"Use an image with the site's MPI. {_MAKE_IMAGE}",
        )
    is_same = open_mpi[1] == major if open_mpi else outside.flavor.split("-")[0] in inside.lower()
    note = f"The image has {inside}, but the site has {ours}, so communication may be slow."
    return None if is_same else note


def in_container(
    job: LaunchJob, image: str, runtime: Runtime, options: LaunchOptions, notes: list[str]
) -> LaunchJob:
    container = find_container(
        image,
        runtime.vendor,
        runtime.site.launch.binds,
        runtime.environment,
        dry_run=options.dry_run,
    ).binding([job.cwd, job.folder.path])
    chosen = runtime.selection
    if options.dry_run:
        container = container.with_build(chosen.build, chosen.venv) if chosen else container
    else:
        runner = Runner(job.launcher_env, cwd=job.cwd)
        container, inside = inspect_image(container, runtime.build, job.folder, runner)
        if chosen and chosen.is_explicit:
            container = _with_selection(container, chosen)
        elif chosen and container.build:
            refuse_other_environment(chosen, runtime.environment)
        if not inside:
            notes.append("The image's MPI was not checked, because this host has no GPU driver.")
        elif runtime.mpi and not options.skip_checks:
            notes += filter(None, [judge_mpi_inside(inside, runtime.mpi, container.image)])
    variables = {**job.variables, **container.variables(job.launcher_env, job.folder.exit_hook)}
    # The cache is bound only after the inspection, because it does not exist until ranks start.
    return replace(job, container=container.binding([job.cache]), variables=variables)


def _with_selection(container: Container, selection: Selection) -> Container:
    """Binds in the build that the user chose, and refuses an image whose torch would hide it."""
    torch, build = container.torch, selection.build
    if not container.build and torch and not Path(torch).is_relative_to(build.prefix):
        raise InputError(
            f"{container.image} has a torch of its own, which would run in place of {selection}.",
            fix="To use the image's torch, leave out --build and run `unset VIRTUAL_ENV`. To use "
            f"the build, take an image that has no torch or holds that build. {_MAKE_IMAGE}",
        )
    return container.with_build(build, selection.venv)
