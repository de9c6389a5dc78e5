#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "job/threads.hpp"

namespace torch_mpi {

// Who belongs to a process group.
struct Members {
  std::string groupName;
  // Ranks in the whole job, in the group's order.
  std::vector<int> ranks;
  // This process's index in `ranks`.
  int rank = 0;
  // The same on every member, and different for every group of the job.
  uint64_t id = 0;
};

// One call, as far as timeouts and error messages need to know it.
struct Operation {
  enum Kind { Collective, Send, Receive };

  const Members* members;
  const char* name;
  uint64_t sequence;
  std::chrono::milliseconds timeout;
  Kind kind = Collective;
  // For a send or receive: a rank of the group, or kAnyRank.
  int peer = -1;
  // Reports the error of a call that is blocked inside MPI. If it is empty, the job is aborted.
  std::function<void(const std::string&)> onStuck = nullptr;

  // The whole error message.
  std::string failure(const std::string& cause) const;

  // Why an operation that has waited this long should give up, if it should.
  std::optional<std::string> reasonToGiveUp(Clock::duration waited) const;
};

std::string timedOutAfter(std::chrono::milliseconds timeout);

// The pause between two polls of an operation. It throws Failure when the operation should give up.
class Wait {
 public:
  explicit Wait(const Operation& operation, int64_t bytes = 0);
  Clock::duration pause();

 private:
  const Operation& operation_;
  Backoff backoff_;
};

}  // namespace torch_mpi
