#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <vector>

namespace torch_mpi {

// The backend of a PyTorch source, unguarded. Null on a rank that is not among `ranks`.
// It is defined only in a wheel that has compiled that source's two files.
[[gnu::weak]] c10::intrusive_ptr<c10d::Backend> createSourceBackend(std::vector<int> ranks);

}  // namespace torch_mpi
