#include "job/key_value.hpp"

#include <cstdlib>
#include <map>
#include <mutex>

#include "job/progress.hpp"
#include "job/threads.hpp"

namespace torch_mpi::key_value {
namespace {

using control::Fields;

struct Table {
  std::mutex mutex;
  std::map<std::string, std::string> values;
};

struct Client {
  std::mutex mutex;
  uint64_t requests = 0;
};

Fields add(std::string& value, const std::string& amount) {
  char* end = nullptr;
  const long long before = std::strtoll(value.c_str(), &end, 10);
  if (*end != '\0') {
    return {};
  }
  value = std::to_string(before + std::stoll(amount));
  return {value};
}

Fields carryOut(const Fields& request) {
  auto& table = instance<Table>();
  const std::lock_guard lock(table.mutex);
  auto& values = table.values;
  const std::string& verb = request[0];
  Fields reply;
  if (verb == "keys") {
    for (const auto& entry : values) {
      reply.push_back(entry.first);
    }
  } else if (verb == "missing") {
    for (size_t index = 1; index < request.size() && reply.empty(); ++index) {
      if (values.count(request[index]) == 0) {
        reply = {request[index]};
      }
    }
  } else if (const std::string& key = request[1]; verb == "set") {
    values[key] = request[2];
  } else if (verb == "append") {
    values[key] += request[2];
  } else if (verb == "add") {
    reply = add(values[key], request[2]);
  } else if (verb == "swap") {
    // As in torch's stores, a key that is not set equals "", and answers with what was expected.
    if (values.count(key) == 0 && !request[2].empty()) {
      return {request[2]};
    }
    std::string& value = values[key];
    value = value == request[2] ? request[3] : value;
    reply = {value};
  } else if (const auto found = values.find(key); found != values.end()) {
    reply = {verb == "get" ? found->second : key};
    if (verb == "delete") {
      values.erase(found);
    }
  }
  return reply;
}

}  // namespace

std::optional<Fields> ask(Fields request, std::chrono::milliseconds timeout) {
  if (control::world().rank() == 0) {
    progress::keepAnswering();
    return carryOut(request);
  }
  auto& client = instance<Client>();
  const std::lock_guard lock(client.mutex);
  // The number tells this reply from a late one to a request that timed out.
  const std::string number = std::to_string(++client.requests);
  request.push_back(number);
  control::post(request, 0, control::StoreRequest);
  Backoff backoff;
  do {
    auto reply = control::take(control::StoreReply);
    if (reply && reply->fields.back() == number) {
      reply->fields.pop_back();
      return std::move(reply->fields);
    }
  } while (std::chrono::duration_cast<decltype(timeout)>(backoff.pause()) <= timeout ||
           timeout.count() == 0);
  return std::nullopt;
}

bool serve() {
  bool wasAsked = false;
  while (auto request = control::take(control::StoreRequest)) {
    const std::string number = std::move(request->fields.back());
    request->fields.pop_back();
    Fields reply = carryOut(request->fields);
    reply.push_back(number);
    control::post(reply, request->sender, control::StoreReply);
    wasAsked = true;
  }
  return wasAsked;
}

}  // namespace torch_mpi::key_value
