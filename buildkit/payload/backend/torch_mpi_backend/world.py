"""Refuses a world that MPI sees differently from the launcher or the program.

Such ranks would each train alone, exchange no gradients, and end with status 0.
"""

from __future__ import annotations

import shlex
import sys
from collections.abc import Mapping

#: How many ranks Open MPI's mpirun, Hydra, MVAPICH's mpirun_rsh and srun have started.
_LAUNCHER_SIZES = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)


def check_world(
    rank: int, size: int, given_rank: int, given_size: int, environ: Mapping[str, str]
) -> None:
    """`rank` and `size` are MPI's. The program gives -1 for what it leaves open."""
    claims = {"world_size": str(given_size)} if given_size != -1 else {}
    if environ.get("WORLD_SIZE", "").strip():
        claims["WORLD_SIZE"] = environ["WORLD_SIZE"].strip()
    launcher = next((name for name in _LAUNCHER_SIZES if name in environ), None)
    # A program that asks for a world of one may run as one of many separate tasks.
    if size == 1 and launcher and not claims:
        claims[launcher] = environ[launcher]
    for name, claim in claims.items():
        if claim != str(size):
            was_launched = launcher is not None and environ[launcher] == claim
            raise RuntimeError(
                f"The MPI backend cannot start: {name} is {claim}, but MPI says that this is "
                f"rank {rank} of {size}. {_advice(name, claim, size, was_launched)}"
            )
    if given_rank not in (-1, rank):
        raise RuntimeError(
            f"The MPI backend cannot start: rank is {given_rank}, but MPI says that this is "
            f"rank {rank} of {size}. Leave out rank=, and ask dist.get_rank() afterwards."
        )


def _advice(name: str, claim: str, size: int, was_launched: bool) -> str:
    script = shlex.join(["python", *sys.argv])
    if was_launched:
        return (
            "The launcher belongs to another MPI, or srun lacks the right --mpi option. Run: "
            f"buildkit launch --per-node {claim} -- {script}"
        )
    if size == 1 and claim.isdigit():
        return (
            "Only an MPI launcher starts MPI ranks, which torchrun and mp.spawn do not. Run: "
            f"mpirun -n {claim} {script}"
        )
    return f"Leave out {name}, or start as many ranks as it says."
