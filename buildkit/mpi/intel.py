"""Intel MPI."""

from __future__ import annotations

from buildkit.mpi.base import MpiFamily


class IntelMpi(MpiFamily):
    name = "intel"
    version_macros = [("I_MPI_VERSION",)]
    tuning_pattern = "I_MPI_"
    # In a PBS job, Intel's Hydra would otherwise use the job's ranks per node and ignore -ppn.
    launcher_args = ("-genv", "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT", "0")
    name_pattern = r"intel.{0,4}mpi|^intel$|\bimpi"
    no_binding = {"I_MPI_PIN": "0"}
    algorithms = {
        name: {"I_MPI_ADJUST_ALLREDUCE": number}
        for name, number in (("recursive_doubling", "1"), ("rabenseifner", "2"), ("ring", "8"))
    }
