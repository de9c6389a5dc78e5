// Background threads, and keeping them away from a Python that is shutting down.
//
// Dropping a tensor or completing a future can need the GIL. A thread that asks for it during
// shutdown is killed in the middle of a C++ destructor, which aborts the process.

#pragma once

#include <chrono>
#include <functional>

namespace torch_mpi {

using Clock = std::chrono::steady_clock;
using Task = std::function<void()>;

// For state that background threads use until the process ends, so it is never destroyed.
template <typename State>
State& instance() {
  static auto* const state = new State();
  return *state;
}

// Starts `task` at once, on a new thread if none is idle, so a task may wait for a later one.
void inBackground(Task task);

// Returns false, without running `task`, once Python has begun to shut down.
bool whilePythonRuns(const Task& task);

// Drops what `holder` has captured, or leaks it if Python has begun to shut down.
void release(Task holder);

// Python calls this from `atexit`, without the GIL.
void pythonIsEnding();

// Never returns on a daemon thread of a Python that has begun to shut down.
void blockIfPythonEnded();

// Spaces out polls: it spins, then yields, then sleeps, so that a long wait costs no core.
class Backoff {
 public:
  // Moving a large message needs constant polling, so such a wait only yields.
  explicit Backoff(bool maySleep = true) : maySleep_(maySleep) {}

  // Returns how long the wait has lasted.
  Clock::duration pause();

 private:
  const bool maySleep_;
  int polls_ = 0;
  Clock::time_point start_;
};

}  // namespace torch_mpi
