#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace torch_mpi {

template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream joined;
  (joined << ... << parts);
  return joined.str();
}

// A call that was turned down before any data moved, so its group can still be used.
// The message is complete.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An operation that began and cannot finish. The message is only the cause: whoever catches it
// adds the operation, group, rank and sequence number.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace torch_mpi
