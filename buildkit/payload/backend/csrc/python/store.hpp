#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace torch_mpi {

// The default store of an MPI world, through which Gloo's and NCCL's groups find each other.
c10::intrusive_ptr<c10d::Store> makeStore(std::chrono::milliseconds timeout);

}  // namespace torch_mpi
