"""An MPI backend for torch.distributed. Installing it is enough.

torch_mpi_backend.pth imports this package in every Python, so it imports nothing itself.
"""


def status() -> "dict[str, object]":
    """Which backend serves "mpi", or why none does. Import torch.distributed first."""
    from .attach import current_status

    return current_status()
