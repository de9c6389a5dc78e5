#include "job/control.hpp"

#include <cstring>
#include <list>
#include <memory>
#include <mutex>

#include "job/threads.hpp"

namespace torch_mpi::control {
namespace {

struct Outbox {
  std::unique_ptr<mpi::Communicator> world;
  std::mutex mutex;
  std::list<mpi::Request> sends;
};

}  // namespace

void open() {
  instance<Outbox>().world = mpi::Communicator::duplicateWorld();
}

mpi::Communicator& world() {
  return *instance<Outbox>().world;
}

void post(const Fields& fields, int rank, Tag tag) {
  std::string content;
  for (const std::string& field : fields) {
    const uint64_t length = field.size();
    content.append(reinterpret_cast<const char*>(&length), sizeof length).append(field);
  }
  mpi::Request send = world().send(std::move(content), rank, tag);
  if (!send.isDone()) {
    auto& outbox = instance<Outbox>();
    const std::lock_guard lock(outbox.mutex);
    outbox.sends.push_back(std::move(send));
  }
}

std::optional<Received> take(Tag tag) {
  const std::optional<mpi::Message> message = world().take(tag);
  if (!message) {
    return std::nullopt;
  }
  Received received{message->sender, {}};
  uint64_t length = 0;
  for (size_t at = 0; at < message->content.size(); at += sizeof length + length) {
    std::memcpy(&length, message->content.data() + at, sizeof length);
    received.fields.push_back(message->content.substr(at + sizeof length, length));
  }
  return received;
}

bool flush() {
  auto& outbox = instance<Outbox>();
  const std::lock_guard lock(outbox.mutex);
  outbox.sends.remove_if([](mpi::Request& send) { return send.isDone(); });
  return outbox.sends.empty();
}

}  // namespace torch_mpi::control
