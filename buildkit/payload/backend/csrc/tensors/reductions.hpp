// Reductions on buffers, with the same results under every MPI.
//
// 16-bit floats are summed in float32 and rounded once. Integers wrap. An average of integers is
// summed in int64 and rounded toward zero.

#pragma once

#include "tensors/transport.hpp"

namespace torch_mpi::reductions {

void allreduce(Transport& transport, const at::Tensor& buffer, const c10d::ReduceOp& op);

// Changes only the root's buffer.
void reduce(Transport& transport, const at::Tensor& buffer, const c10d::ReduceOp& op, int root);

// `input` has equal parts, one for each rank.
void reduceScatter(Transport& transport, const at::Tensor& input, const at::Tensor& output,
                   const c10d::ReduceOp& op);

// The parts may differ in size.
void reduceScatter(Transport& transport, Tensors parts, const at::Tensor& output,
                   const c10d::ReduceOp& op);

}  // namespace torch_mpi::reductions
