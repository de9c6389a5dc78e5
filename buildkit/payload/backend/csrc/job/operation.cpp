#include "job/operation.hpp"

#include "errors.hpp"
#include "job/departures.hpp"
#include "job/progress.hpp"
#include "mpi/library.hpp"

namespace torch_mpi {

std::string Operation::failure(const std::string& cause) const {
  if (members->ranks.empty()) {
    return text("The MPI backend failed in ", name, ": ", cause, ".");
  }
  return text("The MPI backend failed in ", name, " (group ", members->groupName, ", rank ",
              members->ranks[members->rank], ", sequence number ", sequence, "): ", cause, ".");
}

std::optional<std::string> Operation::reasonToGiveUp(Clock::duration waited) const {
  // The comparison is in milliseconds because a very long timeout overflows nanoseconds.
  if (timeout.count() > 0 && std::chrono::duration_cast<decltype(timeout)>(waited) >= timeout) {
    return timedOutAfter(timeout);
  }
  if (waited > std::chrono::seconds(1) && !members->ranks.empty()) {
    if (const std::optional<int> gone = departures::blocker(*this)) {
      return text("rank ", *gone, " has exited without making the matching call");
    }
  }
  return std::nullopt;
}

std::string timedOutAfter(std::chrono::milliseconds timeout) {
  return text("timed out after ", static_cast<double>(timeout.count()) / 1000,
              " s. Check that the other ranks make the matching call, or raise the timeout");
}

Wait::Wait(const Operation& operation, int64_t bytes)
    : operation_(operation), backoff_(/*maySleep=*/bytes < (256 << 10)) {}

Clock::duration Wait::pause() {
  const Clock::duration waited = backoff_.pause();
  if (waited > std::chrono::milliseconds(1)) {
    if (!mpi::isThreadMultiple()) {
      progress::answerOtherRanks();
    }
    if (const auto reason = operation_.reasonToGiveUp(waited)) {
      throw Failure(*reason);
    }
  }
  return waited;
}

}  // namespace torch_mpi
