#pragma once

#include "tensors/queue.hpp"

namespace torch_mpi {

// Waits for all ranks and compares their calls, where that costs little or was asked for: before a
// barrier, before a large collective, and always in a group that `arrivesAlways`. Unlike a wait
// inside MPI, this one can raise a timeout and leaves the core to others.
void checkAgreement(Transport& transport, const Collective& collective);

}  // namespace torch_mpi
