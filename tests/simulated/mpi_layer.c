/* Goes in front of a real MPI with LD_PRELOAD. SIMULATED_MPI says what that MPI then is:

   aware      takes the simulated device's pointers, and says so. It never waits for a stream.
              Like Open MPI, it refuses them in non-blocking collectives.
   aware-all  takes them in non-blocking collectives too, like MPICH.
   aware-late returns from an allreduce while the result's copy is still queued on a stream of its
              own. No MPI may do that, but a source's backend may.
   unaware    says that it does not take them, and crashes on one.
   claims     says that it takes them, and crashes on one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/addresses.h"

static int is_mode(const char *prefix) {
  const char *mode = getenv("SIMULATED_MPI");
  return !strncmp(mode ? mode : "aware", prefix, strlen(prefix));
}

int MPIX_Query_cuda_support(void) { return !is_mode("unaware"); }

#ifdef MPIX_GPU_SUPPORT_CUDA
int MPIX_GPU_query_support(int type, int *is_supported) {
  *is_supported = type == MPIX_GPU_SUPPORT_CUDA && MPIX_Query_cuda_support();
  return MPI_SUCCESS;
}
#endif

static void *buffer(const void *address, const char *non_blocking_collective) {
  if (!is_mode("aware")) return (void *)address;
  if (non_blocking_collective && is_on_device(address) && !is_mode("aware-all")) {
    fprintf(stderr, "MPI_%s does not take device pointers\n", non_blocking_collective);
    abort();
  }
  return accessible(address);
}

#define LIST(...) __VA_ARGS__
#define IN buffer(in, refuser)
#define OUT buffer(out, refuser)
#define WRAP(name, refuses, parameters, arguments) \
  int MPI_##name parameters {                      \
    const char *refuser = refuses ? #name : NULL;  \
    return PMPI_##name arguments;                  \
  }
#define COLLECTIVE(name, non_blocking, parameters, arguments)           \
  WRAP(name, 0, (LIST parameters, MPI_Comm c), (LIST arguments, c))     \
  WRAP(non_blocking, 1, (LIST parameters, MPI_Comm c, MPI_Request * r), (LIST arguments, c, r))

typedef MPI_Datatype Type;
typedef const int *Ints;

WRAP(Send, 0, (const void *in, int n, Type t, int to, int tag, MPI_Comm c), (IN, n, t, to, tag, c))
WRAP(Isend, 0, (const void *in, int n, Type t, int to, int tag, MPI_Comm c, MPI_Request *r),
     (IN, n, t, to, tag, c, r))
WRAP(Recv, 0, (void *out, int n, Type t, int from, int tag, MPI_Comm c, MPI_Status *s),
     (OUT, n, t, from, tag, c, s))
WRAP(Irecv, 0, (void *out, int n, Type t, int from, int tag, MPI_Comm c, MPI_Request *r),
     (OUT, n, t, from, tag, c, r))
WRAP(Imrecv, 0, (void *out, int n, Type t, MPI_Message *m, MPI_Request *r), (OUT, n, t, m, r))

COLLECTIVE(Bcast, Ibcast, (void *out, int n, Type t, int root), (OUT, n, t, root))
COLLECTIVE(Reduce, Ireduce, (const void *in, void *out, int n, Type t, MPI_Op op, int root),
           (IN, OUT, n, t, op, root))
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block,
           (const void *in, void *out, int n, Type t, MPI_Op op), (IN, OUT, n, t, op))
COLLECTIVE(Allgather, Iallgather, (const void *in, int n, Type t, void *out, int m, Type u),
           (IN, n, t, OUT, m, u))
COLLECTIVE(Allgatherv, Iallgatherv,
           (const void *in, int n, Type t, void *out, Ints m, Ints starts, Type u),
           (IN, n, t, OUT, m, starts, u))
COLLECTIVE(Gather, Igather, (const void *in, int n, Type t, void *out, int m, Type u, int root),
           (IN, n, t, OUT, m, u, root))
COLLECTIVE(Scatter, Iscatter, (const void *in, int n, Type t, void *out, int m, Type u, int root),
           (IN, n, t, OUT, m, u, root))
COLLECTIVE(Alltoall, Ialltoall, (const void *in, int n, Type t, void *out, int m, Type u),
           (IN, n, t, OUT, m, u))
COLLECTIVE(Alltoallv, Ialltoallv,
           (const void *in, Ints n, Ints from, Type t, void *out, Ints m, Ints to, Type u),
           (IN, n, from, t, OUT, m, to, u))
WRAP(Iallreduce, 1,
     (const void *in, void *out, int n, Type t, MPI_Op op, MPI_Comm c, MPI_Request *r),
     (IN, OUT, n, t, op, c, r))

int MPI_Allreduce(const void *in, void *out, int n, Type t, MPI_Op op, MPI_Comm c) {
  int size, status = PMPI_Allreduce(buffer(in, NULL), buffer(out, NULL), n, t, op, c);
  PMPI_Type_size(t, &size);
  if (is_mode("aware-late") && is_on_device(out)) {
    void (*write_late)(void *, size_t) = dlsym(RTLD_DEFAULT, "simulated_write_late");
    write_late(out, (size_t)n * size);
  }
  return status;
}
