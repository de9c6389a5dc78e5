#include "job/job.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "errors.hpp"
#include "job/arrival.hpp"
#include "job/control.hpp"
#include "job/departures.hpp"
#include "job/heartbeat.hpp"
#include "job/progress.hpp"
#include "job/watchdog.hpp"

namespace torch_mpi::job {
namespace {

using namespace std::chrono_literals;

struct Rank {
  std::mutex joining;
  // Tells the rank from a child that it forked.
  pid_t process = 0;
  bool startedMpi = false;
  Settings settings;
  mpi::GpuSupport gpuSupport;
  std::map<std::vector<int>, uint64_t> groupsOfSameRanks;
  std::atomic<int> unfinishedCollectives{0};
  std::atomic<bool> hasFailed{false};
  std::atomic<bool> hasLeft{false};
};

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

mpi::GpuSupport findGpuSupport(const Settings& settings) {
  if (settings.gpuVendor.empty()) {
    return {mpi::GpuSupport::No, "this torch has no GPU support"};
  }
  mpi::GpuSupport support = mpi::askAboutGpus(settings.gpuVendor);
  if (settings.isGpuAware) {
    support.answer = *settings.isGpuAware ? mpi::GpuSupport::Yes : mpi::GpuSupport::No;
    support.reason = "TORCH_MPI_GPU_AWARE is 0";
  }
  return support;
}

// Ranks that made different MPI calls for one collective would hang, so the most cautious decides.
void agree(Rank& self) {
  Settings& settings = self.settings;
  const bool gpuNeedsSends = self.gpuSupport.answer == mpi::GpuSupport::Yes &&
                             self.gpuSupport.isPointToPointOnly &&
                             settings.collectives != Collectives::Mpi;
  const bool mayBlock = mpi::isThreadMultiple() && !gpuNeedsSends;
  std::array<int32_t, 2> votes{
      static_cast<int32_t>(mayBlock ? settings.collectives : Collectives::PointToPoint),
      !mpi::isThreadMultiple() || settings.heartbeatTimeout == 0s};
  control::world().allreduce(votes.data(), votes.size(), mpi::Type::Int32, mpi::Operator::Max);
  settings.collectives = static_cast<Collectives>(votes[0]);
  if (votes[1] == 0 && control::world().size() > 1) {
    heartbeat::start(settings.heartbeatTimeout);
  }
}

template <typename Condition>
void serveUntil(Condition isMet) {
  for (Backoff backoff; !isMet(); backoff.pause()) {
    progress::answerOtherRanks();
  }
}

// Finishes what this rank has issued, and waits for the others. Those that still need this rank
// learn that it has gone, and raise.
void finishAndWait(Rank& self) {
  progress::cancelReceives();
  serveUntil([] { return progress::advanceTransfers().receives == 0; });
  const bool isSending = progress::advanceTransfers().sends > 0;
  departures::announce(isSending);
  if (isSending) {
    serveUntil([] { return progress::advanceTransfers().sends == 0; });
    departures::announce(false);
  }
  std::string stuck;
  serveUntil(
      [&] { return self.unfinishedCollectives == 0 || !(stuck = watchdog::stuckCall()).empty(); });
  if (!stuck.empty()) {
    // MPI_Finalize is not allowed while a thread is inside MPI.
    watchdog::abortAfter(self.settings.exitWait, 1, stuck);
    serveUntil([] { return false; });
  }
  serveUntil(departures::poll);
  mpi::Request barrier = control::world().startBarrier();
  serveUntil([&] { return barrier.isDone(); });
  serveUntil([] { return heartbeat::stop() && control::flush(); });
}

void leave(int status) {
  auto& self = instance<Rank>();
  if (self.hasLeft.exchange(true)) {
    return;
  }
  const std::string ending =
      text("The MPI backend is ending the job: rank ", control::world().rank());
  if (status != 0) {
    // Not at once, so that other ranks can print their own errors, or finish saving.
    watchdog::abortAfter(self.settings.exitWait, status,
                         text(ending, " exited with status ", status, "."));
  }
  try {
    finishAndWait(self);
  } catch (const Failure& failure) {
    watchdog::abortJob(status != 0 ? status : 1,
                       text(ending, " cannot reach the other ranks: ", failure.what(), "."));
  }
  watchdog::callOffAbort();
  mpi::close();
}

void onExit(int status, void* /*argument*/) {
  auto& self = instance<Rank>();
  if (getpid() != self.process) {
    return;
  }
  if (watchdog::isAborting()) {
    // MPICH's MPI_Abort calls exit, whose other handlers could wait for MPI.
    _exit(status);
  }
  leave(status & 0xff);
  watchdog::abortAfter(2min, status != 0 ? status : 1,
                       text("The MPI backend is ending the job: MPI_Finalize has hung on rank ",
                            control::world().rank(), ", after every rank had finished."));
  if (self.startedMpi) {
    mpi::finalize();
    watchdog::callOffAbort();
  }
}

}  // namespace

void join(const Settings& settings, std::chrono::milliseconds timeout) {
  auto& self = instance<Rank>();
  const std::lock_guard lock(self.joining);
  if (self.process != 0 && self.process != getpid()) {
    throw Refusal("The MPI backend cannot start in a process that was forked from an MPI rank.");
  }
  if (self.process != 0) {
    return;
  }
  watchdog::start();
  const Members nobody;
  const Operation operation{&nobody, "init_process_group", 0, timeout};
  try {
    const watchdog::BlockingCall call(operation);
    self.settings = settings;
    self.startedMpi = mpi::start(settings.asksForThreadMultiple);
    control::open();
    self.gpuSupport = findGpuSupport(settings);
    agree(self);
    mpi::beforeFinalize([] { leave(instance<Rank>().hasFailed ? 1 : 0); });
  } catch (const Failure& failure) {
    throw Failure(operation.failure(failure.what()));
  }
  self.process = getpid();
  // Unlike atexit, this is told the exit status.
  on_exit(onExit, nullptr);
  progress::start();
}

Collectives collectives() {
  return instance<Rank>().settings.collectives;
}

const mpi::GpuSupport& gpuSupport() {
  return instance<Rank>().gpuSupport;
}

Membership joinGroup(const std::string& name, const std::vector<int>& ranks,
                     std::chrono::milliseconds timeout, bool arrivesAlways) {
  auto& self = instance<Rank>();
  const std::lock_guard lock(self.joining);
  mpi::Communicator& world = control::world();
  Members members{name, ranks};
  uint64_t hash = mix(0, ranks.size());
  for (size_t index = 0; index < ranks.size(); ++index) {
    hash = mix(hash, ranks[index]);
    members.rank = ranks[index] == world.rank() ? static_cast<int>(index) : members.rank;
  }
  // Names cannot serve: torch reuses them after destroy_process_group.
  members.id = mix(hash, ++self.groupsOfSameRanks[ranks]);
  departures::counterOf(members);

  const Operation operation{&members, "new_group", 0, timeout};
  try {
    const Claims claims = arrive(operation, {static_cast<int64_t>(members.id)}, world,
                                 control::GroupArrival, /*onWholeJob=*/true);
    if (claims[0].signature != claims[1].signature) {
      throw Failure(
          text("ranks ", claims[0].rank, " and ", claims[1].rank,
               " are making different groups. Make groups in the same order on all ranks"));
    }
    const watchdog::BlockingCall call(operation);
    auto communicator = world.subset(ranks, control::GroupCreation);
    int32_t vote = arrivesAlways;
    communicator->allreduce(&vote, 1, mpi::Type::Int32, mpi::Operator::Max);
    return {members, std::move(communicator), vote != 0};
  } catch (const Failure& failure) {
    throw Failure(operation.failure(failure.what()));
  }
}

void collectiveBegan() {
  ++instance<Rank>().unfinishedCollectives;
}

void collectiveEnded() {
  --instance<Rank>().unfinishedCollectives;
}

void pythonExits(bool hasUncaughtException) {
  auto& self = instance<Rank>();
  if (getpid() == self.process) {
    self.hasFailed = hasUncaughtException;
    pythonIsEnding();
  }
}

}  // namespace torch_mpi::job
