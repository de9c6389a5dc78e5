// The collectives, on a caller's tensors whose arguments have been checked.

#pragma once

#include "tensors/transport.hpp"

namespace torch_mpi::collectives {

void broadcast(Transport& transport, const at::Tensor& tensor, int root);

void allreduce(Transport& transport, const at::Tensor& tensor, const c10d::ReduceOp& op);
void allreduce(Transport& transport, const Tensors& tensors, const c10d::ReduceOp& op);
void allreduceSparse(Transport& transport, const at::Tensor& tensor);
void reduce(Transport& transport, const at::Tensor& tensor, const c10d::ReduceOp& op, int root);

// Each has a form for one whole tensor, and one for a tensor for each rank.
// On ranks other than the root, the whole is undefined and the list is empty.
void allgather(Transport& transport, const at::Tensor& input, const at::Tensor& output);
void allgather(Transport& transport, const at::Tensor& input, const Tensors& outputs);
void gather(Transport& transport, const at::Tensor& input, const at::Tensor& output, int root);
void gather(Transport& transport, const at::Tensor& input, const Tensors& outputs, int root);
void scatter(Transport& transport, const Tensors& inputs, const at::Tensor& output, int root);
void reduceScatter(Transport& transport, const at::Tensor& input, const at::Tensor& output,
                   const c10d::ReduceOp& op);
void reduceScatter(Transport& transport, const Tensors& inputs, const at::Tensor& output,
                   const c10d::ReduceOp& op);
void alltoall(Transport& transport, const at::Tensor& input, const at::Tensor& output);
void alltoall(Transport& transport, const Tensors& inputs, const Tensors& outputs);

// Rank 0 hears from each rank in turn, so that its timeout names the one that is missing.
void monitoredBarrier(Transport& transport);

}  // namespace torch_mpi::collectives
