// Sends and receives. They are posted at once and never queue, so they cannot wait on a collective.

#pragma once

#include <memory>

#include "tensors/transport.hpp"
#include "tensors/work.hpp"

namespace torch_mpi {

// The operation's kind and peer say what to post.
c10::intrusive_ptr<Work> postTransfer(std::shared_ptr<Transport> transport, const CallName& call,
                                      const Operation& operation,
                                      std::shared_ptr<const Members> members,
                                      const at::Tensor& tensor, int tag);

}  // namespace torch_mpi
