import os
from pathlib import Path

from buildkit.cli.command import command
from buildkit.cli.flags import open_reporter
from buildkit.errors import InputError


@command(
    chain="The folder of the submitted jobs.", name="The job: check, compile-1 and so on, or prove."
)
def job(chain: str = "", name: str = "") -> None:
    """Run one job of a submitted build. Only the generated job scripts need this task.

    Example: buildkit job --chain $WORK/buildkit/vista/jobs/ID --name prove
    """
    from buildkit.pipeline.jobs.worker import run_job

    if not chain:
        raise InputError(
            "--chain is missing.",
            fix="To start a build, use the `build` task. Its job scripts call this one.",
        )
    run_job(Path(chain).absolute(), name, os.environ, open_reporter())
