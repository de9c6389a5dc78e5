"""Runs one rank where it can write only in FOLDER. Usage: confine.py FOLDER KEY COMMAND...

The rank gets a mount namespace in which all else is read-only. The ranks of one host that have the
same KEY share that namespace, because MPIs read each other's memory and /dev/shm. If it cannot be
made, COMMAND is not started.
"""

from __future__ import annotations

import ctypes
import errno
import os
import re
import socket
import struct
import sys
import time
from pathlib import Path

REFUSAL = "buildkit could not confine this rank"
#: The launcher makes these folders for the ranks' start-up, and the ranks write in them.
SESSION_VARIABLES = (
    "PMIX_SERVER_TMPDIR",
    "OMPI_MCA_orte_top_session_dir",
    "OMPI_MCA_orte_jobfam_session_dir",
    "PALS_SPOOL_DIR",
)

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE = 1, 32, 0x1000, 0x4000, 0x40000
#: A remount has to repeat these. statvfs and mount give them the same numbers.
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_PR_CAPBSET_DROP, _CAP_SYS_ADMIN = 24, 21
#: These file systems hold no user's files, and MPIs need to write in them.
_WRITABLE_TYPES = (b"proc", b"hugetlbfs")
_UNREACHABLE = (errno.ENOENT, errno.EACCES, errno.EINVAL)


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(source: bytes | None, target: bytes, flags: int, kind: bytes | None = None) -> None:
    _call("mount", source, target, kind, ctypes.c_ulong(flags), None)


def _remount(target: bytes, flags: int) -> None:
    _mount(None, target, _MS_REMOUNT | _MS_BIND | flags | os.statvfs(target).f_flag & _KEPT_FLAGS)


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWNS | (_CLONE_NEWUSER if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount(None, b"/", _MS_REC | _MS_PRIVATE)


def _restrict(writable: list[Path]) -> None:
    handles = {folder: os.open(folder, os.O_PATH) for folder in writable}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, kind = line.split(b" ")[:3]
        target = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), escaped)
        try:
            if kind not in (*_WRITABLE_TYPES, b"autofs"):  # Looking at an autofs would mount it.
                _remount(target, _MS_RDONLY)
        except OSError as error:
            if error.errno not in _UNREACHABLE:  # What we cannot reach, the rank cannot either.
                raise
    _mount(b"tmpfs", b"/dev/shm", 0, b"tmpfs")
    for folder, handle in handles.items():
        folder.mkdir(parents=True, exist_ok=True)  # The new /dev/shm may have covered it.
        _mount(f"/proc/self/fd/{handle}".encode(), bytes(folder), _MS_BIND)
        _remount(bytes(folder), 0)


def _join(peer: socket.socket) -> None:
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    pid, user, _ = struct.unpack("iII", credentials)
    if user != os.geteuid():
        raise PermissionError("another user's process answered for the first rank")
    kinds = ["user", "mnt"] if user else ["mnt"]
    for handle in [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds]:
        _call("setns", handle, 0)


def confine(folder: Path, key: str) -> None:
    """The rank that binds the socket makes the namespace, and listens once that is ready."""
    address, listener = f"\0buildkit-{key}", socket.socket(socket.AF_UNIX)
    while True:
        try:
            listener.bind(address)
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        if listener.connect_ex(address) == 0:
            try:
                return _join(listener)
            except (FileNotFoundError, ProcessLookupError):  # The first rank has ended already.
                listener = socket.socket(socket.AF_UNIX)
        time.sleep(0.02)
    sessions = [Path(os.environ[name]) for name in SESSION_VARIABLES if os.environ.get(name)]
    _unshare()
    _restrict([folder, *(session.resolve() for session in sessions if session.is_dir())])
    listener.listen()
    os.set_inheritable(listener.detach(), True)
    return None


def main(folder: str, key: str, *command: str) -> None:
    try:
        confine(Path(folder).resolve(), key)
        if os.geteuid() == 0:  # An ordinary user's privileges end with the exec.
            _call("prctl", _PR_CAPBSET_DROP, ctypes.c_ulong(_CAP_SYS_ADMIN), 0, 0, 0)
    except OSError as error:
        sys.exit(f"{REFUSAL}: {socket.gethostname()} says {error.strerror or error}")
    os.chdir(folder)
    variables = {"HOME": folder, "TMPDIR": f"{folder}/.tmp", "XDG_CACHE_HOME": f"{folder}/.cache"}
    Path(variables["TMPDIR"]).mkdir(exist_ok=True)
    os.execve(command[0], command, os.environ | variables)


if __name__ == "__main__":
    main(*sys.argv[1:])
