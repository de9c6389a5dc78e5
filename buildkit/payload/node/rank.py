"""Starts one rank: sets its variables, binds it to its cores, and runs the program."""

from __future__ import annotations

import json
import os
import re
import stat
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

from .container import rank_settings
from .hardware import VISIBLE_DEVICES, cores_in_slot, cores_of, listed_devices
from .identity import RANK_VARIABLES
from .streams import Streams
from .watch import JobWatcher, end_job

_CANNOT_START = 3


class StartError(Exception):
    pass


def find_ranks(kind: str) -> tuple[int, int]:
    for rank, local_rank in RANK_VARIABLES[kind]:
        if rank in os.environ and local_rank in os.environ:
            return int(os.environ[rank]), int(os.environ[local_rank])
    raise StartError(f"the launcher set no {RANK_VARIABLES[kind][0][0]}; check launch.launcher")


def read_slot(rankfile: Path, rank: int) -> tuple[str, int]:
    """The rank's slot, and how many ranks its host has. All lines have the same length."""
    with rankfile.open("rb") as file:
        file.seek(rank * len(file.readline()))
        entry = re.search(r"slot=(\S+) +# of (\d+)", file.readline().decode())
    if not entry:
        raise StartError("the launcher started more ranks than were asked for")
    return entry[1], int(entry[2])


def bind_to_cores(slot: str, local_ranks: int, *, is_pinned: bool) -> int:
    """Binds this process, and returns how many threads it should run."""
    if is_pinned:
        os.sched_setaffinity(0, range(os.cpu_count() or 1))  # The kernel keeps it within the job.
    cores = cores_of(os.sched_getaffinity(0))
    try:
        own_cores = cores_in_slot(slot, cores)
    except LookupError:
        raise StartError(f"slot={slot} is not among this host's {len(cores)} cores") from None
    os.sched_setaffinity(0, {cpu for core in own_cores for cpu in core.cpus})
    return max(1, len(cores) // local_ranks) if slot == "*" else len(own_cores)


def make_private(folder: Path) -> None:
    """Compiled kernels are loaded from it, so no other user may write to it or swap it."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    user, own = os.getuid(), folder.lstat()
    unsafe = [folder] if own.st_uid != user or own.st_mode & 0o022 else []
    for parent in {*folder.parents, *folder.resolve().parents}:
        status = parent.stat()
        writers = 0o002 if status.st_gid in (0, os.getgid()) else 0o022
        is_open = status.st_mode & writers and not status.st_mode & stat.S_ISVTX
        if is_open or not {status.st_uid, parent.lstat().st_uid} <= {0, user}:
            unsafe.append(parent)
    if unsafe:
        raise StartError(f"another user can change {unsafe[0]}; set launch.cache to another folder")


def prepare(folder: Path, job: dict[str, Any], rank: int, local_rank: int) -> dict[str, str]:
    slot, local_ranks = read_slot(folder / "ranks", rank)
    threads = bind_to_cores(slot, local_ranks, is_pinned=job["kind"] == "ibrun")
    os.chdir(job["cwd"])
    make_private(Path(job["cache"]))
    for cache in job["caches"]:
        Path(cache).mkdir(parents=True, exist_ok=True)
    environ = {"OMP_NUM_THREADS": str(threads), **job["inherited"], **os.environ}
    environ.update(job["variables"])
    counts = [len(listed_devices(environ, name)) for name in VISIBLE_DEVICES]
    gpus = min(filter(None, [*counts, job["gpus"]]), default=0)
    own = {
        "RANK": str(rank),
        # Scripts use it as a device number, so it stays below the number of visible GPUs.
        "LOCAL_RANK": str(local_rank % gpus if gpus else local_rank),
        "LOCAL_WORLD_SIZE": str(local_ranks),
        "BUILDKIT_LOCAL_RANK": str(local_rank),
    }
    environ.update(own)
    for name in job["removed"]:
        environ.pop(name, None)
    if prefix := job["container"]:
        environ.update(rank_settings(prefix, [*own, *job["forced"]], environ))
    return environ


def decode(word: str) -> bytes:
    return b"" if word == "%" else unquote_to_bytes(word)


def main(folder: Path) -> int:
    job = json.loads((folder / "job.json").read_text())
    rank = None
    try:
        rank, local_rank = find_ranks(job["kind"])
        if rank == 0:
            (folder / "started").touch()
        watcher = JobWatcher(folder, rank, job["ranks"], job["grace"])
        streams = Streams(folder, job, rank)
        environ = prepare(folder, job, rank, local_rank)
    except (StartError, OSError) as error:
        print(f"error: a rank on {os.uname().nodename} cannot start: {error}", file=sys.stderr)
        return end_job(folder, rank, _CANNOT_START)
    return watcher.run([decode(word) for word in sys.argv[1:]], environ, streams)
