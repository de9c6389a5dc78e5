"""The backend's environment variables. docs/mpi-backend.md describes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta

#: Set by launchers that end the job when a rank is killed. A plain srun does not.
_SUPERVISORS = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "BUILDKIT_LOCAL_RANK")


def accelerator_type() -> str | None:
    """The kind of GPU that torch was built for or has been extended with, present or not."""
    import torch

    kind: str = torch._C._get_accelerator().type
    return "cuda" if kind == "cpu" and torch.version.cuda else None if kind == "cpu" else kind


def read_settings(environ: Mapping[str, str]) -> dict[str, object]:
    """The keyword arguments of the extension's `join`."""
    is_plain_srun = "SLURM_STEP_ID" in environ and not any(map(environ.get, _SUPERVISORS))
    aware = _choice(environ, "TORCH_MPI_GPU_AWARE", ("auto", "0", "1"))
    level = _choice(environ, "TORCH_MPI_THREAD_LEVEL", ("multiple", "serialized"))
    return {
        "thread_multiple": level == 0,
        "collectives": _choice(environ, "TORCH_MPI_COLLECTIVES", ("auto", "mpi", "p2p")),
        "gpu_vendor": _gpu_vendor(),
        "gpu_aware": (None, False, True)[aware],
        "exit_wait": _seconds(environ, "TORCH_MPI_EXIT_WAIT", 5),
        "heartbeat_timeout": _seconds(
            environ, "TORCH_MPI_HEARTBEAT_TIMEOUT", 60 if is_plain_srun else 0
        ),
    }


def _gpu_vendor() -> str:
    import torch

    kind = accelerator_type()
    # Tensors on AMD GPUs call themselves CUDA tensors too.
    return "rocm" if torch.version.hip else "xpu" if kind == "xpu" else "cuda" if kind else ""


def _choice(environ: Mapping[str, str], name: str, choices: Sequence[str]) -> int:
    """The first choice is the default."""
    value = environ.get(name, "").strip().lower() or choices[0]
    if value not in choices:
        raise RuntimeError(
            f"The MPI backend cannot start: {name} is {environ[name]!r}. "
            f"Set it to one of {', '.join(choices)}."
        )
    return choices.index(value)


def _seconds(environ: Mapping[str, str], name: str, default: int) -> timedelta:
    value = environ.get(name, "").strip() or str(default)
    if not value.isdecimal() or len(value) > 7:
        raise RuntimeError(
            f"The MPI backend cannot start: {name} is {value!r}. "
            "Set it to a whole number of seconds."
        )
    return timedelta(seconds=int(value))
