"""Leases, which keep a build from `clean` while a launch runs on it or waits in the queue."""

from __future__ import annotations

import contextlib
import getpass
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from buildkit.errors import InputError
from buildkit.files import printable
from buildkit.formats import Stored
from buildkit.process import Runner, start_time
from buildkit.releases.pins import pins_of
from buildkit.releases.user_venvs import unpinnable_error
from buildkit.schedulers.allocation import Allocation, current_allocation
from buildkit.store.builds import Build
from buildkit.store.locks import HEARTBEAT_SECONDS, LEASE_SECONDS
from buildkit.store.permissions import share

#: A scheduler may hide other users' jobs, so their leases end only by age.
_HIDDEN_JOB_SECONDS = 30 * 24 * 3600


class Lease(Stored):
    FORMAT = "buildkit-lease"

    user: str
    host: str
    #: The launching process and its start time. None for a job that has not started.
    pid: int | None = None
    started: int | None = None
    job: Allocation | None = None

    def __str__(self) -> str:
        what = f"job {self.job.job}" if self.job else f"process {self.pid} on {self.host}"
        return printable(f"{what} of {self.user}")


@contextlib.contextmanager
def leased(build: Build, environ: Mapping[str, str]) -> Iterator[None]:
    """Keeps the build while the context lasts. Refuses a build that nothing would keep."""
    path, job = build.pins / f"lease-{secrets.token_hex(8)}.json", current_allocation(environ)
    try:
        _save(path, pid=os.getpid(), started=start_time(os.getpid()), job=job)
    except OSError as error:
        if not (build.is_current or build.is_in_grace or pins_of(build)):
            raise unpinnable_error(build, error) from error
    else:
        if job:  # The job has left the queue, and this lease takes over from its first one.
            _discard(_job_path(build, job))
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        _discard(path)


def lease_to_job(build: Build, job: Allocation) -> None:
    """Keeps the build for a job that was just submitted. Call it inside `leased`."""
    with contextlib.suppress(OSError):  # `leased` has found that something else keeps the build.
        _save(_job_path(build, job), job=job)


def leases_of(build: Build, runner: Runner) -> list[str]:
    """A description of each launch that may still use the build."""
    described = (_describe(path, runner) for path in sorted(build.pins.glob("lease-*.json")))
    return list(filter(None, described))


def _describe(path: Path, runner: Runner) -> str | None:
    if not path.is_file():  # Any user may be able to write here, and a pipe would never end.
        return None
    try:
        lease, status = Lease.load(path), path.stat()
    except (InputError, OSError):
        return str(path) if path.exists() else None  # A lease that cannot be read still holds.
    silence, is_own = time.time() - status.st_mtime, status.st_uid == os.geteuid()
    is_live = False
    if lease.job:
        is_live = not lease.job.has_ended(runner) or (not is_own and silence < _HIDDEN_JOB_SECONDS)
    if lease.pid:
        is_here = lease.host == socket.gethostname()
        is_running = is_here and start_time(lease.pid) == lease.started
        # Other hosts' processes cannot be seen, and other users' may be hidden.
        is_live |= is_running or (not (is_here and is_own) and silence < LEASE_SECONDS)
    return str(lease) if is_live else None


def _job_path(build: Build, job: Allocation) -> Path:
    return build.pins / f"lease-job-{quote(job.job, safe='')}.json"


def _save(
    path: Path, *, job: Allocation | None, pid: int | None = None, started: int | None = None
) -> None:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # Compute nodes and containers may have no user database.
        user = f"user {os.geteuid()}"
    Lease(user=user, host=socket.gethostname(), pid=pid, started=started, job=job).save(path)
    share(path)


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
