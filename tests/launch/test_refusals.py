"""Which errors count as `unsupported`. The texts are PyTorch's and our patches'."""

import pytest

from buildkit.payload.collectives.refusals import classify


@pytest.mark.parametrize(
    ("error", "dtype", "status"),
    [
        (IndexError("map::at"), "bfloat16", "unsupported"),
        (IndexError("map::at"), "float32", "failed"),
        (RuntimeError("Backend mpi does not support _reduce_scatter_base"), "int32", "unsupported"),
        (RuntimeError("ProcessGroupMPI does not support reduce_scatter"), "int32", "unsupported"),
        (
            RuntimeError("no support for _allgather_base in MPI process group"),
            "bool",
            "unsupported",
        ),
        (RuntimeError("The MPI backend does not support dtype Half"), "float16", "unsupported"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 MiB"), "float16", "failed"),
        (RuntimeError("The MPI backend cannot take a GPU tensor: no CUDA"), "float32", "failed"),
    ],
)
def test_only_a_known_refusal_is_unsupported(error, dtype, status):
    assert classify(error, dtype)[0] == status
