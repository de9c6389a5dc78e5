"""The strategies: all of PyTorch, or only its MPI backend."""
