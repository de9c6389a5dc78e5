"""Asks an MPI whether it takes GPU buffers. Usage: ask_mpi.py LIBRARY cuda|rocm.

Exits with 0 if it does. The proof's ranks ask the same question through `gpu_support`.
"""

from __future__ import annotations

import ctypes
import sys

QUERIES = {
    "cuda": ("MPIX_Query_cuda_support",),
    "rocm": ("MPIX_Query_rocm_support", "MPIX_Query_hip_support"),
}
#: MPIX_GPU_SUPPORT_CUDA and MPIX_GPU_SUPPORT_HIP in MPICH's mpi.h.
_MPICH_GPU_TYPES = {"cuda": 0, "rocm": 2}


def gpu_support(library: str, vendor: str) -> str:
    """`yes`, `no` or `unknown`. MPICH ends the process if it is asked before MPI_Init."""
    ctypes.CDLL(library, mode=ctypes.RTLD_GLOBAL)
    mpi = ctypes.CDLL(None)  # As for the backend, a library in LD_PRELOAD answers first.
    # MPICH 3.4 takes HIP for an invalid type and aborts, and its older CUDA query can assert.
    if hasattr(mpi, "MPIX_GPU_query_support") and (vendor == "cuda" or not _is_mpich_3(mpi)):
        supported = ctypes.c_int()
        if mpi.MPIX_GPU_query_support(_MPICH_GPU_TYPES[vendor], ctypes.byref(supported)):
            return "unknown"
        return "yes" if supported.value else "no"
    answers = [getattr(mpi, name)() == 1 for name in QUERIES[vendor] if hasattr(mpi, name)]
    return "yes" if any(answers) else "no" if answers else "unknown"


def _is_mpich_3(mpi: ctypes.CDLL) -> bool:
    """Also true for MPIs derived from it, such as Cray MPICH 8 and MVAPICH 3."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    mpi.MPI_Get_version(ctypes.byref(major), ctypes.byref(minor))
    return major.value < 4


if __name__ == "__main__":
    library = ctypes.CDLL(sys.argv[1], mode=ctypes.RTLD_GLOBAL)
    library.MPI_Init(None, None)
    is_aware = gpu_support(*sys.argv[1:]) == "yes"
    library.MPI_Finalize()
    print("BUILDKIT", "yes" if is_aware else "no")  # An MPI that dies at its start prints neither.
    sys.exit(0 if is_aware else 1)
