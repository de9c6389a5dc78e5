"""Checks for a GPU, in one launch. The first argument names their programs, joined by commas."""

import importlib
import os
import sys

from harness import run
from torch_mpi_backend import status


def route(device):
    """The tensors went through host memory only if that was asked for."""
    copies = status()["host_copies"]
    assert (copies > 0) == (os.environ.get("TORCH_MPI_GPU_AWARE") == "0"), f"{copies} host copies"


if __name__ == "__main__":
    programs = map(importlib.import_module, sys.argv.pop(1).split(","))
    run(__doc__, [*(check for program in programs for check in program.CHECKS), route])
