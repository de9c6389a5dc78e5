// A barrier that can time out, sleeps while it waits, and compares what the ranks are about to do.

#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "job/operation.hpp"
#include "mpi/communicator.hpp"

namespace torch_mpi {

// Numbers that must be equal on every rank.
using Signature = std::array<int64_t, 6>;

struct Claim {
  Signature signature;
  // In the whole job.
  int64_t rank;
};

// The least and the greatest signature, which are equal if all are. Every rank gets the same two.
using Claims = std::array<Claim, 2>;

// `onWholeJob` says that the communicator is that of all ranks, and not the group's own.
Claims arrive(const Operation& operation, const Signature& signature,
              mpi::Communicator& communicator, int tag, bool onWholeJob = false);

}  // namespace torch_mpi
