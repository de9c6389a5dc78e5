#define OMPI_SKIP_MPICXX
#include <mpi.h>

extern "C" int mpi_version() { return MPI_VERSION; }
