"""Hands torch a source's own backend as it is. A test's .pth file imports this."""

from torch_mpi_backend.adapter import Adapter

Adapter._backend = lambda self, name, ranks, timeout, source=None: source
