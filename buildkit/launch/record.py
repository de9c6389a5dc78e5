"""What `launch --log-dir` keeps beside the ranks' logs: the build, packages and command."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit import __version__
from buildkit.errors import CommandError, InputError
from buildkit.formats import Stored
from buildkit.launch.folder import RankFailure
from buildkit.launch.job import LaunchJob
from buildkit.launch.runtime import Runtime
from buildkit.payload.node.rank import StartError, make_private
from buildkit.payload.redactor import Redactor
from buildkit.process import Runner
from buildkit.schedulers.allocation import current_allocation
from buildkit.store.runs import now

RECORD_FILE, LAUNCHER_LOG = "launch.json", "launcher.log"
#: Of two packages of one name, the first on the path is the one that is imported.
_LIST_PACKAGES = """\
import importlib.metadata as m, json
print(json.dumps([[d["Name"], d["Version"]] for d in (d.metadata for d in m.distributions())]))"""


class LaunchRecord(Stored):
    FORMAT = "buildkit-launch"

    tool: str = __version__
    started: datetime
    command: list[str]
    launcher: list[str]
    cwd: str
    site: str
    build: str | None
    prefix: str | None
    venv: str | None
    container: str | None
    #: None if the ranks' Python could not be asked on this host.
    packages: dict[str, str] | None
    #: What `launch` set for every rank.
    variables: dict[str, str]
    #: The ranks on each host.
    hosts: dict[str, int]
    job: str | None
    #: These stay None if `launch` itself is killed.
    finished: datetime | None = None
    status: int | None = None
    first_failure: RankFailure | None = None


def make_log_dir(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"--log-dir: cannot write to {folder}: {error.strerror}.",
            fix="Choose a folder that you can write to and that all hosts share.",
        ) from error


def new_run_folder(parent: Path, job: str | None) -> Path:
    """A folder for one launch, so that none overwrites the logs of another."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}" + (f"-job{job.replace(os.sep, '_')}" if job else "")
    folder, number = parent / stem, 1
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            number += 1
            folder = parent / f"{stem}-{number}"


def _installed_packages(python: Sequence[str], runner: Runner) -> dict[str, str] | None:
    try:
        listed = json.loads(runner.capture([*python, "-c", _LIST_PACKAGES]).stdout.splitlines()[-1])
    except (CommandError, ValueError, IndexError):
        return None
    found = {str(canonicalize_name(n)): str(version) for n, version in reversed(listed) if n}
    return dict(sorted(found.items()))


def describe_launch(job: LaunchJob, runtime: Runtime, program: Sequence[str]) -> LaunchRecord:
    container, redactor = job.container, Redactor(job.inherited, job.variables)
    selection = runtime.selection if not container or container.build else None
    allocation = current_allocation(runtime.environment.environ)
    if container:
        with contextlib.suppress(StartError, OSError):  # It is bound in, so it must exist.
            make_private(job.cache)
    python = [*(container.command() if container else ()), "python3"]
    return LaunchRecord(
        started=now(),
        command=redactor.data(list(program)),
        launcher=redactor.data(job.launcher_command),
        cwd=str(job.cwd),
        site=runtime.layout.site,
        build=selection.build.id if selection else None,
        prefix=str(selection.build.prefix) if selection else None,
        venv=str(selection.venv) if selection and selection.venv else None,
        container=container.image if container else None,
        packages=_installed_packages(python, Runner(job.launcher_env, cwd=job.cwd)),
        variables=redactor.variables(dict(job.variables)),
        hosts=job.placement.counts,
        job=allocation.job if allocation else None,
    )
