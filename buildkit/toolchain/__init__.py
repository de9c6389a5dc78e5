"""The compilers, MPI, toolkit and libraries that a manifest comes to on this host."""
