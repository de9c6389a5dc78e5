// Which ranks have exited, and how far each had got in its groups.
//
// A rank that exits tells rank 0, and a rank that has waited for a second asks rank 0. Telling
// every rank would cost a normal exit as many messages as there are pairs of ranks.

#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "job/operation.hpp"

namespace torch_mpi::departures {

// The number of collectives that this rank has issued in a group. It outlives the group.
std::atomic<uint64_t>& counterOf(const Members& members);

// A rank that has exited, and without which the operation cannot finish. It makes no MPI call.
std::optional<int> blocker(const Operation& operation);

// Says that this rank will issue nothing more. Sends that it has issued may still be under way.
void announce(bool isStillSending);

// Asks and answers. Returns whether nothing of this rank's is waiting for an answer.
bool poll();

}  // namespace torch_mpi::departures
