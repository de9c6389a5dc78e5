"""The variables in which each kind of launcher gives a process its rank."""

from __future__ import annotations

#: Pairs of the rank's and the local rank's variable. Only those of the launcher in use are valid:
#: under Hydra, Slurm's variables describe Hydra's proxy process.
RANK_VARIABLES = {
    "openmpi": [("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")],
    "hydra": [("PMI_RANK", "MPI_LOCALRANKID"), ("PMI_ID", "MPI_LOCALRANKID")],
    "srun": [("SLURM_PROCID", "SLURM_LOCALID")],
    "pals": [("PALS_RANKID", "PALS_LOCAL_RANKID")],
}
#: ibrun calls the loaded MPI's own launcher.
RANK_VARIABLES["ibrun"] = [
    *RANK_VARIABLES["openmpi"],
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_ID", "MVP_COMM_WORLD_LOCAL_RANK"),  # mpirun_rsh, from MVAPICH 3 on.
    *RANK_VARIABLES["hydra"],
    *RANK_VARIABLES["srun"],
]
#: For a program that is not told the launcher's kind. Slurm's comes last, for the reason above.
LOCAL_RANK_VARIABLES = list(
    dict.fromkeys(local for kind in ("pals", "ibrun") for _, local in RANK_VARIABLES[kind])
)
