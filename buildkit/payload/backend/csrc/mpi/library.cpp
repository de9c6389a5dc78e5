#include "mpi/library.hpp"

#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "mpi/check.hpp"

namespace torch_mpi::mpi {
namespace {

bool threadMultiple = false;
std::atomic<bool> closed{false};
std::atomic<int> threadsInside{0};
std::recursive_mutex oneAtATime;
void (*finalizeHook)() = nullptr;

// Open MPI's plug-ins expect libmpi's symbols to be global, but Python loads extensions locally.
// This runs on loading, because a source's own backend starts MPI without us.
[[gnu::constructor]] void makeOpenMpiGlobal() {
#ifdef OPEN_MPI
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&PMPI_Init), &library) != 0) {
    dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  }
#endif
}

bool isFinalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

}  // namespace

bool start(bool asksForThreadMultiple) {
  if (isFinalized()) {
    throw Refusal("The MPI backend cannot start: the program has already called MPI_Finalize.");
  }
  int started = 0;
  int level = MPI_THREAD_SINGLE;
  check(MPI_Initialized(&started));
  if (started != 0) {
    check(MPI_Query_thread(&level));
  } else {
    const int wanted = asksForThreadMultiple ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED;
    check(MPI_Init_thread(nullptr, nullptr, wanted, &level));
  }
  threadMultiple = level == MPI_THREAD_MULTIPLE;
  return started == 0;
}

bool isThreadMultiple() {
  return threadMultiple;
}

void beforeFinalize(void (*hook)()) {
  // The standard has MPI_Finalize delete the attributes of MPI_COMM_SELF first.
  finalizeHook = hook;
  const auto onDelete = [](MPI_Comm, int, void*, void*) {
    finalizeHook();
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, onDelete, &key, nullptr));
  check(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
}

void close() {
  closed = true;
  while (threadsInside > 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

bool isClosed() {
  return closed;
}

void finalize() {
  if (!isFinalized()) {
    MPI_Finalize();
  }
}

void abort(int status) {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0 && !isFinalized()) {
    MPI_Abort(MPI_COMM_WORLD, status);
  }
}

Access::Access() {
  ++threadsInside;
  if (closed) {
    --threadsInside;
    throw Failure("the program has already called MPI_Finalize");
  }
  if (!threadMultiple) {
    oneAtATime.lock();
  }
}

Access::~Access() {
  if (!threadMultiple) {
    oneAtATime.unlock();
  }
  --threadsInside;
}

}  // namespace torch_mpi::mpi
