#include "job/arrival.hpp"

#include <algorithm>
#include <memory>
#include <tuple>

namespace torch_mpi {

// A dissemination barrier. MPI_Iallreduce would do, but cannot be withdrawn after a timeout.
Claims arrive(const Operation& operation, const Signature& signature,
              mpi::Communicator& communicator, int tag, bool onWholeJob) {
  const Members& members = *operation.members;
  const int size = static_cast<int>(members.ranks.size());
  const auto neighbour = [&](int step) {
    const int index = (members.rank + size + step) % size;
    return onWholeJob ? members.ranks[index] : index;
  };
  const auto isLess = [](const Claim& left, const Claim& right) {
    return std::tie(left.signature, left.rank) < std::tie(right.signature, right.rank);
  };

  const auto buffers = std::make_shared<std::array<Claims, 2>>();
  auto& [known, heard] = *buffers;
  known.fill({signature, members.ranks[members.rank]});
  Wait wait(operation);
  for (int step = 1; step < size; step *= 2) {
    auto send = communicator.send({&known, sizeof known, buffers}, neighbour(step), tag);
    auto receive = communicator.receive({&heard, sizeof heard, buffers}, neighbour(-step), tag);
    while (!receive.isDone() || !send.isDone()) {
      wait.pause();
    }
    known = {std::min(known[0], heard[0], isLess), std::max(known[1], heard[1], isLess)};
  }
  return known;
}

}  // namespace torch_mpi
