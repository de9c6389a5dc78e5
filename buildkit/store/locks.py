"""Locks that work on shared file systems, where flock may be absent or local to one node."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import SoftFileLease

from buildkit.errors import SiteBusyError
from buildkit.formats import Stored
from buildkit.process import Runner, end_tagged, own_tag, start_time
from buildkit.schedulers.allocation import Allocation, current_allocation

HEARTBEAT_SECONDS = 30
#: A holder on another host, outside any job, counts as dead after this long without a heartbeat.
LEASE_SECONDS = 15 * 60


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Waits until no other run is working on `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with SoftFileLease(path.with_name(path.name + ".busy"), lease_duration=120):
        yield


class Holder(Stored):
    FORMAT = "buildkit-holder"

    host: str
    boot: str
    pid: int
    group: int
    started: int | None
    #: Marks the programs that the holder started.
    tag: str
    allocation: Allocation | None
    #: The jobs that it submitted. They hold the site from then on, even if the process ends.
    jobs: list[Allocation] = []

    @property
    def job_ids(self) -> list[str]:
        return [job.job for job in self.jobs]

    def __str__(self) -> str:
        if self.jobs:
            return f"job{'s' * (len(self.jobs) > 1)} {', '.join(self.job_ids)}"
        job = f", job {self.allocation.job}" if self.allocation else ""
        return f"process {self.pid} on {self.host}{job}"


class HeldByJobsError(SiteBusyError):
    def __init__(self, holder: Holder) -> None:
        super().__init__(
            f"Another run holds this site: {holder}.",
            fix="Wait for it with `status --follow`, or end it with `cancel`.",
        )
        self.jobs = holder.job_ids


def busy_error(holder: Holder) -> SiteBusyError:
    if holder.jobs:
        return HeldByJobsError(holder)
    return SiteBusyError(
        f"Another run holds this site: {holder}.", fix="Wait for it to finish, or end it."
    )


def release_jobs(path: Path, jobs: list[str]) -> None:
    """Releases the site's lock if exactly these jobs hold it."""
    with exclusive(path):
        if (holder := Holder.load_if_intact(path)) and jobs and holder.job_ids == jobs:
            path.unlink()


class SiteLock:
    """Lets only one run at a time change a site. The lock's file names its holder."""

    def __init__(self, path: Path, runner: Runner) -> None:
        self._path, self._runner = path, runner
        self._released = threading.Event()
        self._me = Holder(
            host=socket.gethostname(),
            boot=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            pid=os.getpid(),
            group=os.getpgrp(),
            started=start_time(os.getpid()),
            tag=own_tag(),
            allocation=current_allocation(runner.env),
        )

    def __enter__(self) -> SiteLock:
        with exclusive(self._path):
            if holder := Holder.load_if_intact(self._path):
                if self._me.allocation and self._me.allocation.job in holder.job_ids:
                    self._me = holder
                    return self
                if self._is_alive(holder):
                    raise busy_error(holder)
                if self._is_here(holder):
                    end_tagged(holder.tag)
            self._me.save(self._path)
        threading.Thread(target=self._heartbeat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        if self._is_held() and not self._me.jobs:
            self._path.unlink()

    def holder(self) -> Holder | None:
        """Who holds the site now. Changes nothing."""
        holder = Holder.load_if_intact(self._path)
        return holder if holder and self._is_alive(holder) else None

    @contextlib.contextmanager
    def transfer_to_jobs(self) -> Iterator[Callable[[Allocation], None]]:
        """Yields a function that passes the lock to one more job. The jobs wait until the end."""

        def hand_to(job: Allocation) -> None:
            self._me = self._me.model_copy(update={"jobs": [*self._me.jobs, job]})
            self._me.save(self._path)

        with exclusive(self._path):
            self.confirm()
            yield hand_to

    def confirm(self) -> None:
        """Raises if another run has taken the site, as after a long stall."""
        if not self._is_held():
            raise SiteBusyError("This run lost the site's lock.", fix="Run the command again.")

    def _is_held(self) -> bool:
        return Holder.load_if_intact(self._path) == self._me

    def _is_here(self, holder: Holder) -> bool:
        return (holder.host, holder.boot) == (self._me.host, self._me.boot)

    def _is_alive(self, holder: Holder) -> bool:
        if holder.jobs:
            return not all(job.has_ended(self._runner) for job in reversed(holder.jobs))
        if self._is_here(holder):
            return start_time(holder.pid) == holder.started
        if holder.allocation:
            return not holder.allocation.has_ended(self._runner)
        has_rebooted = holder.host == self._me.host
        return not has_rebooted and time.time() - self._path.stat().st_mtime < LEASE_SECONDS

    def _heartbeat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                if self._is_held():
                    os.utime(self._path)
