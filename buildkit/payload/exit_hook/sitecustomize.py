"""Tells the rank's watcher the status that Python is about to exit with.

PyTorch calls MPI_Finalize at exit, whatever the status. That waits for all ranks, so a rank that
raised while the others sit in a collective would never end, and nor would the job.
"""

import atexit
import importlib.machinery
import importlib.util
import os
import sys


def _announce_exit() -> None:
    descriptor, _, inode = os.environ.get("BUILDKIT_EXIT_PIPE", "").partition(":")
    try:
        if "torch.distributed" not in sys.modules or os.fstat(int(descriptor)).st_ino != int(inode):
            return
        import ctypes

        libc = ctypes.CDLL(None)
        libc.fdopen.restype = ctypes.c_void_p
        if not _has_started_mpi() or not (pipe := libc.fdopen(int(descriptor), b"w")):
            return
        libc.setbuf(ctypes.c_void_p(pipe), None)
        # Only C's exit knows the status. It calls fputc(status, pipe), latest handler first.
        libc.on_exit(libc.fputc, ctypes.c_void_p(pipe))
    except (OSError, ValueError, ImportError, AttributeError):
        return


def _has_started_mpi() -> bool:
    import ctypes
    import re

    with open("/proc/self/maps", errors="replace") as maps:  # noqa: PTH123
        paths = set(re.findall(r" (/.*/libmpi[^/\n]*\.so[.\d]*)$", maps.read(), re.MULTILINE))
    started = ctypes.c_int()
    for library in map(ctypes.CDLL, paths):
        if not started.value and hasattr(library, "MPI_Initialized"):
            library.MPI_Initialized(ctypes.byref(started))
    return bool(started.value)


def _run_shadowed_sitecustomize() -> None:
    others = [folder for folder in sys.path if not __file__.startswith(f"{folder}/sitecustomize")]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


atexit.register(_announce_exit)
_run_shadowed_sitecustomize()
