#include "job/departures.hpp"

#include <map>
#include <mutex>
#include <sstream>
#include <utility>

#include "errors.hpp"
#include "job/control.hpp"

namespace torch_mpi::departures {
namespace {

using namespace std::chrono_literals;

struct Departure {
  bool isStillSending = false;
  std::map<uint64_t, uint64_t> issued;
  Clock::time_point learnt;
};

// The watchdog reads this, so its lock is never held during an MPI call.
struct Knowledge {
  std::mutex mutex;
  std::map<uint64_t, std::atomic<uint64_t>> counters;
  std::map<int, Departure> departed;
  bool isWanted = false;
  std::string announcement;
};

struct Conversation {
  std::mutex mutex;
  // On rank 0, every announcement in order.
  control::Fields log;
  size_t heard = 0;
  bool isAsking = false;
  Clock::time_point lastAsked;
};

void learn(const std::string& announcement) {
  std::istringstream words(announcement);
  int rank = 0;
  Departure departure;
  words >> rank >> departure.isStillSending;
  for (uint64_t group = 0, count = 0; words >> group >> count;) {
    departure.issued[group] = count;
  }
  departure.learnt = Clock::now();
  auto& known = instance<Knowledge>();
  const std::lock_guard lock(known.mutex);
  known.departed[rank] = std::move(departure);
}

// A question is either an announcement, or the number of announcements that the rank has heard.
void answer(Conversation& talk) {
  while (const auto question = control::take(control::DepartureQuestion)) {
    control::Fields news;
    if (question->fields[0] == "leaving") {
      talk.log.push_back(question->fields[1]);
    } else {
      news.assign(talk.log.begin() + std::stol(question->fields[1]), talk.log.end());
    }
    control::post(news, question->sender, control::DepartureAnswer);
  }
}

control::Fields nextQuestion(const Conversation& talk) {
  auto& known = instance<Knowledge>();
  const std::lock_guard lock(known.mutex);
  if (!known.announcement.empty()) {
    return {"leaving", std::exchange(known.announcement, "")};
  }
  const bool isDue = Clock::now() - talk.lastAsked > 500ms;
  if (std::exchange(known.isWanted, false) && isDue) {
    return {"heard", std::to_string(talk.heard)};
  }
  return {};
}

bool blocks(const Departure& departure, const Operation& operation) {
  if (operation.kind == Operation::Collective) {
    const auto count = departure.issued.find(operation.members->id);
    return count == departure.issued.end() || count->second < operation.sequence;
  }
  // A message that left just before its sender did is still on its way.
  const bool hasSettled = Clock::now() - departure.learnt > 2s;
  return hasSettled && (operation.kind == Operation::Send || !departure.isStillSending);
}

}  // namespace

std::atomic<uint64_t>& counterOf(const Members& members) {
  auto& known = instance<Knowledge>();
  const std::lock_guard lock(known.mutex);
  return known.counters[members.id];
}

std::optional<int> blocker(const Operation& operation) {
  auto& known = instance<Knowledge>();
  const std::lock_guard lock(known.mutex);
  known.isWanted = true;
  if (known.departed.empty()) {
    return std::nullopt;
  }
  const Members& members = *operation.members;
  const auto isBlocking = [&](int rank) {
    const auto found = known.departed.find(rank);
    return found != known.departed.end() && blocks(found->second, operation);
  };
  if (operation.kind != Operation::Collective && operation.peer != mpi::kAnyRank) {
    const int peer = members.ranks[operation.peer];
    return isBlocking(peer) ? std::optional(peer) : std::nullopt;
  }
  // A collective needs every other member, and a receive from any rank needs only one.
  std::optional<int> gone;
  for (const int rank : members.ranks) {
    if (rank == members.ranks[members.rank]) {
      continue;
    }
    if (isBlocking(rank)) {
      gone = gone.value_or(rank);
    } else if (operation.kind == Operation::Receive) {
      return std::nullopt;
    }
  }
  return gone;
}

void announce(bool isStillSending) {
  auto& known = instance<Knowledge>();
  const std::lock_guard lock(known.mutex);
  known.announcement = text(control::world().rank(), ' ', isStillSending);
  for (const auto& [group, count] : known.counters) {
    known.announcement += text(' ', group, ' ', count.load());
  }
}

bool poll() {
  auto& talk = instance<Conversation>();
  const std::unique_lock lock(talk.mutex, std::try_to_lock);
  if (!lock) {
    return false;
  }
  if (control::world().rank() == 0) {
    answer(talk);
  }
  if (talk.isAsking) {
    const auto news = control::take(control::DepartureAnswer);
    if (!news) {
      return false;
    }
    for (const std::string& announcement : news->fields) {
      learn(announcement);
    }
    talk.heard += news->fields.size();
  }
  const control::Fields question = nextQuestion(talk);
  talk.isAsking = !question.empty();
  if (talk.isAsking) {
    talk.lastAsked = Clock::now();
    control::post(question, 0, control::DepartureQuestion);
  }
  return !talk.isAsking;
}

}  // namespace torch_mpi::departures
