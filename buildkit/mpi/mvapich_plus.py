"""MVAPICH-Plus, which only its library tells apart from MVAPICH or MPICH."""

from __future__ import annotations

from buildkit.mpi.base import MPICH_ALGORITHM, MPICH_COMPOSITION
from buildkit.mpi.mpich import Mpich
from buildkit.mpi.mvapich import Mvapich


class MvapichPlus(Mpich):
    name = "mvapich-plus"
    version_macros = []
    library_marks = (b"osu_gpu_direct", b"osu_gpu_rsa")
    tuning_pattern, path_pattern = "=osu_gpu", None
    no_binding = Mvapich.no_binding
    algorithms = {
        **Mpich.algorithms,
        "osu_gpu_direct": {MPICH_ALGORITHM: "osu_gpu_direct", MPICH_COMPOSITION: "2"},
        "osu_gpu_rsa": {MPICH_ALGORITHM: "osu_gpu_rsa", MPICH_COMPOSITION: "8"},
    }
    # Published recipes set each option under several names, and the library reads only some.
    reports_unread_tuning = False
