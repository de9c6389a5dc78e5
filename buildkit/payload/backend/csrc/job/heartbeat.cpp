#include "job/heartbeat.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "errors.hpp"
#include "job/control.hpp"
#include "job/watchdog.hpp"

namespace torch_mpi::heartbeat {
namespace {

using namespace std::chrono_literals;

struct Pulse {
  std::mutex mutex;
  bool isSending = false;
  bool isListening = false;
  Clock::duration longestSilence{};
  Clock::duration silence{};
  Clock::time_point lastBeat;
};

int neighbour(int step) {
  return (control::world().rank() + control::world().size() + step) % control::world().size();
}

void listen(Pulse& pulse) {
  while (const auto beat = control::take(control::Heartbeat)) {
    pulse.silence = {};
    pulse.isListening = beat->fields.empty();
  }
}

}  // namespace

void start(Clock::duration longestSilence) {
  auto& pulse = instance<Pulse>();
  const std::lock_guard lock(pulse.mutex);
  pulse.isSending = pulse.isListening = true;
  pulse.longestSilence = longestSilence;
}

void poll() {
  constexpr auto kInterval = 1s;
  auto& pulse = instance<Pulse>();
  const std::lock_guard lock(pulse.mutex);
  if (!pulse.isSending || Clock::now() - pulse.lastBeat < kInterval) {
    return;
  }
  pulse.lastBeat = Clock::now();
  control::post({}, neighbour(1), control::Heartbeat);
  // Counted in beats, so that a job that was suspended as a whole is not taken for dead.
  pulse.silence += kInterval;
  listen(pulse);
  if (pulse.isListening && pulse.silence > pulse.longestSilence) {
    watchdog::abortJob(1, text("The MPI backend is ending the job: rank ", neighbour(-1),
                               " has not answered for ", pulse.longestSilence / 1s,
                               " s, so it has probably been killed. To stop a rank in a ",
                               "debugger, set TORCH_MPI_HEARTBEAT_TIMEOUT=0."));
  }
}

bool stop() {
  auto& pulse = instance<Pulse>();
  const std::lock_guard lock(pulse.mutex);
  if (std::exchange(pulse.isSending, false)) {
    control::post({"last"}, neighbour(1), control::Heartbeat);
  }
  listen(pulse);
  return !pulse.isListening;
}

}  // namespace torch_mpi::heartbeat
