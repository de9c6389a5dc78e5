"""MPI families, and finding the manifest's MPI."""
