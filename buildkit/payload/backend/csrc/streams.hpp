// Every wait for a GPU. MPI knows nothing of streams, so memory must be ready before MPI sees it.
// Only c10's device-generic interfaces are used: nothing here needs a GPU runtime or hipify.

#pragma once

#include <c10/core/Device.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <memory>

namespace torch_mpi::streams {

// Waits for the current stream, which may still be writing a buffer, or be using the memory that
// the allocator has just handed out again.
void waitBeforeMpi(c10::Device device);

// Waits for the caller's stream, before a send or receive is posted from the caller's thread.
void waitBeforeTransfer(c10::Device device);

// A source's backend may have queued work on any stream.
void waitAfterSourceBackend(c10::Device device);

// How far the current stream has got. Null for the CPU.
std::shared_ptr<c10::Event> mark(c10::Device device);

// Makes a GPU current on a background thread for good: going back to GPU 0 afterwards could create
// a context there.
void adopt(c10::Device device);

// Puts an operation's copies and arithmetic on a stream of the backend's own, so that they do not
// queue behind the computation that they are meant to overlap. It does nothing for the CPU.
class SideStream {
 public:
  explicit SideStream(c10::Device device);

  void waitForCaller(const c10::Event* mark);
  // Afterwards the results are ready for every stream, and the tensors may be released.
  void finish();

 private:
  c10::OptionalStreamGuard guard_;
};

}  // namespace torch_mpi::streams
