#include "job/threads.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace torch_mpi {
namespace {

using namespace std::chrono_literals;

struct Worker {
  std::condition_variable wake;
  Task task;
};

struct Pool {
  std::mutex mutex;
  // The last one in is used first, as its caches are warm.
  std::vector<Worker*> idle;
};

struct Garbage {
  std::mutex mutex;
  std::vector<Task> holders;
  bool isBeingDropped = false;
};

std::atomic<bool> pythonEnded{false};
std::atomic<int> pythonUsers{0};
thread_local bool isEndingPython = false;

void work(Task task) {
  pthread_setname_np(pthread_self(), "torch-mpi");
  // Python must get the signals on its main thread, where they can interrupt a sleep.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  auto& pool = instance<Pool>();
  Worker self;
  while (true) {
    task();
    release(std::exchange(task, nullptr));
    std::unique_lock lock(pool.mutex);
    pool.idle.push_back(&self);
    self.wake.wait(lock, [&] { return static_cast<bool>(self.task); });
    task.swap(self.task);
  }
}

}  // namespace

void inBackground(Task task) {
  auto& pool = instance<Pool>();
  std::unique_lock lock(pool.mutex);
  if (pool.idle.empty()) {
    lock.unlock();
    std::thread(work, std::move(task)).detach();
    return;
  }
  Worker* const worker = pool.idle.back();
  pool.idle.pop_back();
  worker->task = std::move(task);
  lock.unlock();
  worker->wake.notify_one();
}

bool whilePythonRuns(const Task& task) {
  struct Use {
    Use() { ++pythonUsers; }
    ~Use() { --pythonUsers; }
  } use;
  if (pythonEnded && !isEndingPython) {
    return false;
  }
  task();
  return true;
}

void release(Task holder) {
  auto& garbage = instance<Garbage>();
  std::unique_lock lock(garbage.mutex);
  garbage.holders.push_back(std::move(holder));
  // One thread waits for the GIL on behalf of all, or a burst of operations would each need one.
  if (std::exchange(garbage.isBeingDropped, true)) {
    return;
  }
  while (!garbage.holders.empty()) {
    auto* const batch = new std::vector<Task>(std::exchange(garbage.holders, {}));
    lock.unlock();
    whilePythonRuns([batch] { delete batch; });
    lock.lock();
  }
  garbage.isBeingDropped = false;
}

void pythonIsEnding() {
  isEndingPython = true;
  pythonEnded = true;
  // A callback that waits for a collective may never end, and must not hold up the exit.
  for (Backoff backoff; pythonUsers > 0 && backoff.pause() < 5s;) {
  }
}

void blockIfPythonEnded() {
  while (pythonEnded && !isEndingPython) {
    pause();
  }
}

Clock::duration Backoff::pause() {
  constexpr int kSpins = 32;
  if (polls_ < kSpins) {
    if (++polls_ == kSpins) {
      start_ = Clock::now();
    }
    return {};
  }
  const Clock::duration waited = Clock::now() - start_;
  if (maySleep_ && waited > 2ms) {
    // Waking late adds at most a sixteenth to the wait.
    std::this_thread::sleep_for(std::min<Clock::duration>(waited / 16, 2ms));
  } else {
    std::this_thread::yield();
  }
  return waited;
}

}  // namespace torch_mpi
