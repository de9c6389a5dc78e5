"""The compilers, MPI, toolkit and libraries that a manifest resolves to on this host."""
