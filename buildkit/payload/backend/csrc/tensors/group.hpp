#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <chrono>
#include <string>
#include <vector>

namespace torch_mpi {

// The backend of one process group. Only its members call this.
// With a `source`, it is the guard in front of that backend.
c10::intrusive_ptr<c10d::Backend> makeGroup(const std::string& name, const std::vector<int>& ranks,
                                            std::chrono::milliseconds timeout,
                                            c10::intrusive_ptr<c10d::Backend> source);

}  // namespace torch_mpi
