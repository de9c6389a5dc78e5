// This process as a rank: joining the job, joining groups, and leaving.

#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "job/operation.hpp"
#include "mpi/communicator.hpp"
#include "mpi/library.hpp"

namespace torch_mpi::job {

enum class Collectives {
  // MPI's collectives where they are exact, and sends and receives for the rest.
  Automatic,
  // MPI's collectives always. Small types are widened for them.
  Mpi,
  // Only sends and receives, so that no call blocks inside MPI.
  PointToPoint,
};

// torch_mpi_backend/settings.py reads these from the environment.
struct Settings {
  bool asksForThreadMultiple = true;
  Collectives collectives = Collectives::Automatic;
  // Empty if torch has no GPU support.
  std::string gpuVendor;
  std::optional<bool> isGpuAware;
  std::chrono::milliseconds exitWait{};
  // Zero means no heartbeat.
  std::chrono::milliseconds heartbeatTimeout{};
};

// Starts MPI if the program has not. Only the first call does anything.
void join(const Settings& settings, std::chrono::milliseconds timeout);

// As all ranks agreed on it.
Collectives collectives();
const mpi::GpuSupport& gpuSupport();

struct Membership {
  Members members;
  std::unique_ptr<mpi::Communicator> communicator;
  // Whether any member asked for an `arrive` before every collective.
  bool arrivesAlways;
};

// Only the members call this.
Membership joinGroup(const std::string& name, const std::vector<int>& ranks,
                     std::chrono::milliseconds timeout, bool arrivesAlways);

// The exit waits until every collective that began has ended.
void collectiveBegan();
void collectiveEnded();

// Python calls this from `atexit`. mpi4py ends MPI before the exit status is known.
void pythonExits(bool hasUncaughtException);

}  // namespace torch_mpi::job
