"""Job scripts, and the copy of this tool that they run."""

from __future__ import annotations

import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from buildkit.errors import InputError, PreflightError
from buildkit.files import digest_of, file_digest, remove, umask_command, write_atomically
from buildkit.machine.environment import Environment
from buildkit.payload.redactor import Redactor
from buildkit.releases.tool_copy import tool_files
from buildkit.schedulers import batch_system
from buildkit.schedulers.base import BatchSystem, JobShape
from buildkit.site.layout import Layout
from buildkit.site.manifest import Manifest
from buildkit.site.scheduler import Scheduler
from buildkit.store.inventory import Inventory, is_complete
from buildkit.store.locks import exclusive

#: A job needs these to find the compilers, the modules, and the libraries of buildkit's Python.
_SAVED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "MODULESHOME")
_MAIN = "from buildkit.cli.program import main\n\nmain()\n"


def keep_tool(layout: Layout) -> Path:
    """Copies the tool to a folder, so that an upgrade does not affect queued jobs."""
    files = tool_files()
    key = digest_of({name: file_digest(path) for name, path in files.items()})
    home = layout.cache / "tools" / key[:16]
    with exclusive(home):
        if not is_complete(home.with_suffix(".json"), home):
            remove(home)
            for name, path in files.items():
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, home / name)
            write_atomically(home / "__main__.py", _MAIN)
            Inventory.take(home).save(home.with_suffix(".json"))
        home.with_suffix(".json").touch()  # `clean` reads this as the time of last use.
    return home


def tool_command(tool: Path, *words: str) -> str:
    return shlex.join([sys.executable, "-I", str(tool), *words])


def job_script(batch: BatchSystem, shape: JobShape, environ: Mapping[str, str], body: str) -> str:
    refuse_secret_options(shape, environ)
    saved = {**environ, "PATH": Environment(environ).search_path}
    exports = [f"export {n}={shlex.quote(saved[n])}" for n in _SAVED_VARIABLES if saved.get(n)]
    lines = [
        f"#!/bin/bash\n{batch.header(shape)}",
        f"# Written by buildkit. To run it again, submit this file with {batch.submitter}.",
        f"exec >>{shlex.quote(str(shape.output))} 2>&1",
        umask_command(),  # PBS would set its own umask.
        *exports,
        *batch.preamble(shape),
        body,
    ]
    return "\n".join(lines) + "\n"


def refuse_secret_options(shape: JobShape, environ: Mapping[str, str]) -> None:
    """The scheduler stores a job's script, and shows its options to other users."""
    redactor = Redactor(environ)
    for words in shape.settings.grouped_options:
        if (shown := redactor.data(words)) != words:
            raise InputError(
                f"The scheduler option `{' '.join(shown)}` holds a secret, which other users "
                "could read in the queue.",
                fix="Remove it, and export the variable instead. Jobs inherit your variables.",
            )


def open_batch(manifest: Manifest, environment: Environment) -> tuple[Scheduler, BatchSystem]:
    """The site's scheduler, if it is installed here and its settings are complete."""
    site, unset = manifest.resolve(environment.variables)
    assert site.scheduler
    if missing := [variable for variable in unset if variable.key.startswith("scheduler")]:
        is_account = any(variable.key.endswith("account") for variable in missing)
        other = "add --account" if is_account else "give the key a value with --set"
        names = ", ".join(dict.fromkeys(variable.name for variable in missing))
        raise PreflightError("\n".join(map(str, missing)), fix=f"Export {names}, or {other}.")
    batch = batch_system(site.scheduler.kind, environment.runner())
    if not environment.which(batch.submitter):
        raise PreflightError(
            f"This site submits its jobs with {batch.submitter}, which is not on PATH here.",
            fix="Run this on a login node. To build on this machine, add --here.",
        )
    return site.scheduler, batch


def check_submission(
    batch: BatchSystem, shapes: Sequence[JobShape], environ: Mapping[str, str]
) -> None:
    """Raises if the scheduler would refuse one of the jobs."""
    with tempfile.TemporaryDirectory(prefix="buildkit-") as folder:
        for shape in shapes:
            script = Path(folder, f"{shape.output.stem}.sh")
            write_atomically(script, job_script(batch, shape, environ, "true"))
            batch.check_submission(shape, script, environ)
