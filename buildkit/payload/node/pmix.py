"""Keeps a rank's connection to its PMIx server open after the rank has died.

Under `srun --mpi=pmix`, Slurm kills all ranks as soon as one connection closes without
MPI_Finalize, and so cuts short those that are still saving.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

#: The same numbers on every architecture. The second call came in Linux 5.6.
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438


def hold_connections(processes: Iterable[int]) -> None:
    """Copies their connections into this process, where they stay open until it exits."""
    uris = " ".join(v for name, v in os.environ.items() if name.startswith("PMIX_SERVER_URI"))
    servers = {(host, int(port)) for host, port in re.findall(r"tcp4://([\d.]+):(\d+)", uris)}
    for pid in processes if servers else ():
        with contextlib.suppress(OSError):
            for link in list(Path(f"/proc/{pid}/fd").iterdir()):
                with contextlib.suppress(OSError):
                    if str(link.readlink()).startswith("socket:"):
                        _hold(pid, int(link.name), servers)


def _hold(pid: int, descriptor: int, servers: set[tuple[str, int]]) -> None:
    syscall = ctypes.CDLL(None).syscall  # Not every Python has os.pidfd_open.
    process = syscall(_PIDFD_OPEN, pid, 0)
    copy = syscall(_PIDFD_GETFD, process, descriptor, 0)
    os.close(process)
    if copy >= 0:
        with socket.socket(fileno=copy) as connection:
            if connection.getpeername() in servers:
                connection.detach()
