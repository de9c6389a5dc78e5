// A table of keys and values that rank 0 holds and serves over MPI, so that it needs no TCP port.

#pragma once

#include <chrono>
#include <optional>

#include "job/control.hpp"

namespace torch_mpi::key_value {

// No request waits on rank 0: a caller that needs a key asks again.
//
//   request                       reply
//   set KEY VALUE
//   append KEY VALUE
//   get KEY                       VALUE, or nothing
//   add KEY NUMBER                the sum, or nothing if the value is no number
//   swap KEY EXPECTED VALUE       the value afterwards
//   delete KEY                    KEY, or nothing
//   missing KEY...                the first that is not set, or nothing
//   keys                          KEY...
//
// Returns nothing if rank 0 did not answer in time. A timeout of zero means none.
std::optional<control::Fields> ask(control::Fields request, std::chrono::milliseconds timeout);

// Answers the other ranks. Returns whether there was a request.
bool serve();

}  // namespace torch_mpi::key_value
