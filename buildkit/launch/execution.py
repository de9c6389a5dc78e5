"""Runs a prepared launch in the foreground."""

from collections.abc import Callable, Mapping

from buildkit.launch.preparation import ReadyLaunch
from buildkit.launch.signals import SignalRelay
from buildkit.process import Runner
from buildkit.schedulers import batch_system
from buildkit.schedulers.allocation import current_allocation


def run_launch(ready: ReadyLaunch, environ: Mapping[str, str], say: Callable[[str], None]) -> int:
    """Returns the program's exit status."""
    runner = Runner(ready.env)
    relay = SignalRelay(ready.folder, ready.ranks, ready.grace, say)
    with relay.installed():
        if job := current_allocation(environ):
            relay.stop_before_limit(
                lambda: batch_system(job.scheduler, runner).seconds_left(job.job)
            )
        launcher_status = runner.attach(ready.argv)
    status = ready.status(launcher_status)
    if failure := ready.folder.first_failure():
        rank = "A rank" if failure.rank is None else f"Rank {failure.rank}"
        say(f"{rank} on {failure.host} failed first, with status {status}.")
    return status
