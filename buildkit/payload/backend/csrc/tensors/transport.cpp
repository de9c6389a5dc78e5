#include "tensors/transport.hpp"

#include <utility>

namespace torch_mpi {

Transport::Transport(job::Membership membership, bool takesGpuMemory)
    : buffers(takesGpuMemory), membership_(std::move(membership)) {}

void Transport::broadcast(const at::Tensor& buffer, int root) {
  // A binomial tree: the ranks that have the data double in each round.
  const int distance = (rank() - root + size()) % size();
  for (int step = 1; step < size(); step *= 2) {
    Tensors sends(size());
    Tensors receives(size());
    if (distance < step && distance + step < size()) {
      sends[(rank() + step) % size()] = buffer;
    } else if (step <= distance && distance < 2 * step) {
      receives[(rank() - step + size()) % size()] = buffer;
    }
    exchange(sends, receives);
  }
}

void Transport::allgather(const at::Tensor& input, const at::Tensor& output) {
  Tensors sends(size(), input);
  Tensors receives = partsOf(output, size());
  if (receives[rank()].const_data_ptr() == input.const_data_ptr()) {
    sends[rank()] = receives[rank()] = at::Tensor();
  }
  exchange(sends, receives);
}

void Transport::gather(const at::Tensor& input, const at::Tensor& output, int root) {
  Tensors sends(size());
  sends[root] = input;
  exchange(sends, rank() == root ? partsOf(output, size()) : Tensors(size()));
}

void Transport::scatter(const at::Tensor& input, const at::Tensor& output, int root) {
  Tensors receives(size());
  receives[root] = output;
  exchange(rank() == root ? partsOf(input, size()) : Tensors(size()), receives);
}

void Transport::alltoall(const at::Tensor& input, const at::Tensor& output) {
  exchange(partsOf(input, size()), partsOf(output, size()));
}

bool Transport::reduce(const at::Tensor& /*buffer*/, ReduceType /*op*/, int /*root*/) {
  return false;
}

bool Transport::reduceScatter(const at::Tensor& /*input*/, const at::Tensor& /*output*/,
                              ReduceType /*op*/) {
  return false;
}

}  // namespace torch_mpi
