// Compiled together with a source's ProcessGroupMPI.cpp.

#include "source.hpp"

#include <torch/csrc/distributed/c10d/ProcessGroupMPI.hpp>

#include <utility>

namespace torch_mpi {

c10::intrusive_ptr<c10d::Backend> createSourceBackend(std::vector<int> ranks) {
  return c10d::ProcessGroupMPI::createProcessGroupMPI(std::move(ranks));
}

}  // namespace torch_mpi
