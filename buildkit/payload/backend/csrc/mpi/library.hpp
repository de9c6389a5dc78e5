// Starting and ending MPI. Only the .cpp files of this folder include mpi.h, so that a build for
// another MPI recompiles nothing else.

#pragma once

#include <string>

namespace torch_mpi::mpi {

// Returns false if the program had started MPI already.
bool start(bool asksForThreadMultiple);

// Whether MPI granted MPI_THREAD_MULTIPLE.
bool isThreadMultiple();

// Calls `hook` at the beginning of MPI_Finalize, whoever calls that.
void beforeFinalize(void (*hook)());

// Waits for the threads that are inside MPI, and refuses every later call.
void close();
bool isClosed();

void finalize();
void abort(int status);

// Held around every MPI call. Below MPI_THREAD_MULTIPLE it admits one thread at a time.
class Access {
 public:
  Access();
  ~Access();
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
};

struct GpuSupport {
  enum Answer { Yes, No, Unknown };
  Answer answer = Unknown;
  std::string reason;
  // Whether sends and receives take GPU memory although collectives do not.
  bool isPointToPointOnly = false;
};

// `vendor` is cuda, rocm or xpu. MPI must have started: MPICH ends a process that asks earlier.
GpuSupport askAboutGpus(const std::string& vendor);

}  // namespace torch_mpi::mpi
