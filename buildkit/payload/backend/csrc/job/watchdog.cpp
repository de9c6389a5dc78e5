#include "job/watchdog.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <thread>

#include "mpi/library.hpp"

namespace torch_mpi::watchdog {
namespace {

using namespace std::chrono_literals;

// Time is counted in these, so a job that the scheduler suspends does not time out on resuming.
constexpr auto kTick = 100ms;

struct PlannedAbort {
  Clock::duration delay;
  int status;
  std::string message;
};

struct Watched {
  std::mutex mutex;
  std::vector<BlockingCall*> calls;
  std::optional<PlannedAbort> planned;
};

std::atomic<bool> aborting{false};

void inspect(BlockingCall& call) {
  const auto reason = call.operation.reasonToGiveUp(call.waited);
  call.waited += kTick;
  if (!reason || !call.failure.empty()) {
    return;
  }
  call.failure = call.operation.failure(*reason);
  if (!call.operation.onStuck) {
    abortJob(1, call.failure);
  }
  inBackground([report = call.operation.onStuck, failure = call.failure] { report(failure); });
}

void watch() {
  auto& watched = instance<Watched>();
  while (true) {
    std::this_thread::sleep_for(kTick);
    const std::lock_guard lock(watched.mutex);
    for (BlockingCall* call : watched.calls) {
      inspect(*call);
    }
    if (watched.planned) {
      watched.planned->delay -= kTick;
      if (watched.planned->delay < 0s) {
        abortJob(watched.planned->status, watched.planned->message);
      }
    }
  }
}

}  // namespace

void start() {
  static std::once_flag once;
  std::call_once(once, [] { inBackground(watch); });
}

BlockingCall::BlockingCall(const Operation& operation) : operation(operation) {
  auto& watched = instance<Watched>();
  const std::lock_guard lock(watched.mutex);
  watched.calls.push_back(this);
}

BlockingCall::~BlockingCall() {
  auto& watched = instance<Watched>();
  const std::lock_guard lock(watched.mutex);
  watched.calls.erase(std::find(watched.calls.begin(), watched.calls.end(), this));
}

std::string stuckCall() {
  auto& watched = instance<Watched>();
  const std::lock_guard lock(watched.mutex);
  for (const BlockingCall* call : watched.calls) {
    if (!call->failure.empty()) {
      return call->failure;
    }
  }
  return "";
}

void abortJob(int status, const std::string& message) {
  if (!aborting.exchange(true)) {
    std::fputs((message + "\n").c_str(), stderr);
    std::fflush(stderr);
    // MPI_Abort itself can hang, on a lock that a blocked thread holds.
    inBackground([status] {
      std::this_thread::sleep_for(10s);
      _exit(status);
    });
    // Hydra drops the output that it has not yet forwarded.
    std::this_thread::sleep_for(200ms);
    mpi::abort(status);
    _exit(status);
  }
  while (true) {
    pause();
  }
}

bool isAborting() {
  return aborting;
}

void abortAfter(Clock::duration delay, int status, const std::string& message) {
  auto& watched = instance<Watched>();
  const std::lock_guard lock(watched.mutex);
  watched.planned = PlannedAbort{delay, status, message};
}

void callOffAbort() {
  auto& watched = instance<Watched>();
  const std::lock_guard lock(watched.mutex);
  watched.planned.reset();
}

}  // namespace torch_mpi::watchdog
