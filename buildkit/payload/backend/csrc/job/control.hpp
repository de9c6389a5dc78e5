// The backend's own messages between ranks, on a communicator that carries no tensors.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "mpi/communicator.hpp"

namespace torch_mpi::control {

enum Tag {
  GroupArrival,
  GroupCreation,
  StoreRequest,
  StoreReply,
  DepartureQuestion,
  DepartureAnswer,
  Heartbeat,
};

// A message is a list of strings.
using Fields = std::vector<std::string>;

struct Received {
  int sender;
  Fields fields;
};

void open();
mpi::Communicator& world();

void post(const Fields& fields, int rank, Tag tag);
std::optional<Received> take(Tag tag);

// Lets posted messages make progress, and returns whether all have left.
bool flush();

}  // namespace torch_mpi::control
