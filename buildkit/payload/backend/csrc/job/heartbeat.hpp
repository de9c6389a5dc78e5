// Notices a rank that was killed, where the launcher does not: a plain srun lets the other tasks
// run on. Each rank listens for the one before it.

#pragma once

#include "job/threads.hpp"

namespace torch_mpi::heartbeat {

void start(Clock::duration longestSilence);

// Aborts the job if the rank before this one has been silent for too long.
void poll();

// Sends the last beat. Returns whether the other rank's last beat has arrived, after which none is
// left in flight for MPI_Finalize to complain of.
bool stop();

}  // namespace torch_mpi::heartbeat
