import os
from pathlib import Path

from buildkit.cli.command import command
from buildkit.cli.render.output import console
from buildkit.errors import InputError


@command(chain="The chain's folder.", name="The job: check, compile-1 and so on, or prove.")
def job(chain: str = "", name: str = "") -> None:
    """Do one job of a submitted build. The job scripts call this.

    Example: buildkit job --chain $WORK/buildkit/vista/jobs/ID --name prove
    """
    from buildkit.cli.render.progress import ConsoleReporter
    from buildkit.pipeline.jobs.worker import run_job

    if not chain:
        raise InputError("No chain was given.", fix="Run a script from the site's jobs/ folder.")
    run_job(Path(chain).absolute(), name, os.environ, ConsoleReporter(console()))
