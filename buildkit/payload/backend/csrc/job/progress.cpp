#include "job/progress.hpp"

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

#include "errors.hpp"
#include "job/control.hpp"
#include "job/departures.hpp"
#include "job/heartbeat.hpp"
#include "job/key_value.hpp"
#include "job/watchdog.hpp"
#include "mpi/library.hpp"

namespace torch_mpi::progress {
namespace {

using namespace std::chrono_literals;

struct Transfers {
  std::mutex mutex;
  std::condition_variable wake;
  std::map<const Pending*, std::shared_ptr<Pending>> pending;
  bool isDozing = false;
};

std::atomic<bool> storeIsInUse{false};

template <typename Visit>
void forEachTransfer(Visit visit) {
  auto& transfers = instance<Transfers>();
  std::vector<std::shared_ptr<Pending>> copies;
  {
    const std::lock_guard lock(transfers.mutex);
    for (const auto& entry : transfers.pending) {
      copies.push_back(entry.second);
    }
  }
  for (const auto& pending : copies) {
    visit(*pending);
  }
  if (!copies.empty()) {
    release([copies = std::move(copies)] {});
  }
}

void run() {
  auto& transfers = instance<Transfers>();
  Clock::time_point lastBusy;
  Clock::time_point lastAsked;
  while (true) {
    const Count count = advanceTransfers();
    if ((mpi::isThreadMultiple() || storeIsInUse) && answerOtherRanks()) {
      lastAsked = lastBusy = Clock::now();
    }
    if (count.sends + count.receives > 0) {
      lastBusy = Clock::now();
    }
    // It stays awake for a while, so that a run of sends does not have to wake it each time.
    const Clock::time_point now = Clock::now();
    std::unique_lock lock(transfers.mutex);
    transfers.isDozing = now - lastBusy > 200ms && transfers.pending.empty();
    transfers.wake.wait_for(lock, transfers.isDozing ? 25ms : now - lastAsked < 10ms ? 100us : 1ms);
    if (transfers.isDozing && !transfers.pending.empty()) {
      lastBusy = Clock::now();
    }
  }
}

}  // namespace

void start() {
  inBackground([] {
    try {
      run();
    } catch (const Failure& failure) {
      if (!mpi::isClosed()) {
        watchdog::abortJob(1,
                           text("The MPI backend is ending the job: rank ", control::world().rank(),
                                " cannot reach the other ranks: ", failure.what(), "."));
      }
    }
  });
}

void add(std::shared_ptr<Pending> pending) {
  auto& transfers = instance<Transfers>();
  const std::lock_guard lock(transfers.mutex);
  const Pending* const key = pending.get();
  transfers.pending.emplace(key, std::move(pending));
  if (transfers.isDozing) {
    transfers.wake.notify_one();
  }
}

void remove(const Pending& pending) {
  auto& transfers = instance<Transfers>();
  const std::lock_guard lock(transfers.mutex);
  transfers.pending.erase(&pending);
}

Count advanceTransfers() {
  Count count;
  forEachTransfer([&](Pending& pending) {
    ++(pending.isReceive() ? count.receives : count.sends);
    pending.advance();
  });
  return count;
}

void cancelReceives() {
  forEachTransfer([](Pending& pending) { pending.cancelIfReceive(); });
}

bool answerOtherRanks() {
  const bool wasAsked = control::world().rank() == 0 && key_value::serve();
  departures::poll();
  heartbeat::poll();
  control::flush();
  return wasAsked;
}

void keepAnswering() {
  storeIsInUse = true;
}

}  // namespace torch_mpi::progress
