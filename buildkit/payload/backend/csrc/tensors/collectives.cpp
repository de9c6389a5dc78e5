#include "tensors/collectives.hpp"

#include <ATen/ATen.h>

#include <algorithm>

#include "tensors/reductions.hpp"

namespace torch_mpi::collectives {
namespace {

// From this size, a tensor of a list travels by itself: packing would cost more than it saves.
constexpr size_t kLargeBytes = 256 << 10;

bool isEvenAndSmall(const Tensors& tensors) {
  return std::all_of(tensors.begin(), tensors.end(), [&](const at::Tensor& tensor) {
    return tensor.numel() == tensors[0].numel() && tensor.nbytes() < kLargeBytes;
  });
}

// Transport::exchange on a caller's tensors.
void exchange(Transport& transport, const Tensors& inputs, const Tensors& outputs) {
  Tensors written;
  std::copy_if(outputs.begin(), outputs.end(), std::back_inserter(written),
               [](const at::Tensor& output) { return output.defined(); });
  Tensors sends(inputs.size());
  Tensors receives(outputs.size());
  for (size_t peer = 0; peer < inputs.size(); ++peer) {
    if (inputs[peer].defined()) {
      const bool isRepeated = peer > 0 && inputs[peer].is_same(inputs[peer - 1]);
      sends[peer] = isRepeated ? sends[peer - 1] : transport.buffers.input(inputs[peer], written);
    }
    if (outputs[peer].defined()) {
      receives[peer] = transport.buffers.output(outputs[peer]);
    }
  }
  transport.exchange(sends, receives);
  for (size_t peer = 0; peer < outputs.size(); ++peer) {
    copyBack(outputs[peer], receives[peer]);
  }
}

Tensors onlyFor(const Transport& transport, int peer, const at::Tensor& tensor) {
  Tensors tensors(transport.size());
  tensors[peer] = tensor;
  return tensors;
}

// Every rank's tensor, joined along the first dimension, whose lengths are `rows`.
at::Tensor joinRows(Transport& transport, const at::Tensor& mine, c10::IntArrayRef rows) {
  std::vector<int64_t> sizes = mine.sizes().vec();
  sizes[0] = c10::sum_integers(rows);
  at::Tensor all = mine.new_empty(sizes);
  exchange(transport, Tensors(transport.size(), mine), all.split_with_sizes(rows));
  return all;
}

}  // namespace

void broadcast(Transport& transport, const at::Tensor& tensor, int root) {
  if (transport.rank() == root) {
    return transport.broadcast(transport.buffers.input(tensor), root);
  }
  const at::Tensor buffer = transport.buffers.output(tensor);
  transport.broadcast(buffer, root);
  copyBack(tensor, buffer);
}

void allreduce(Transport& transport, const at::Tensor& tensor, const c10d::ReduceOp& op) {
  const at::Tensor buffer = transport.buffers.input(tensor);
  reductions::allreduce(transport, buffer, op);
  copyBack(tensor, buffer);
}

void allreduce(Transport& transport, const Tensors& tensors, const c10d::ReduceOp& op) {
  Tensors batch;
  const auto flush = [&] {
    if (!batch.empty()) {
      const at::Tensor flat = transport.buffers.pack(batch);
      reductions::allreduce(transport, flat, op);
      Buffers::unpack(std::exchange(batch, {}), flat);
    }
  };
  for (const at::Tensor& tensor : tensors) {
    if (tensor.nbytes() >= kLargeBytes) {
      allreduce(transport, tensor, op);
      continue;
    }
    if (!batch.empty() && batch[0].scalar_type() != tensor.scalar_type()) {
      flush();
    }
    batch.push_back(tensor);
  }
  flush();
}

void allreduceSparse(Transport& transport, const at::Tensor& tensor) {
  const at::Tensor mine = tensor.coalesce();
  const at::Tensor counts = at::empty({transport.size()}, at::kLong);
  transport.allgather(at::scalar_tensor(mine._nnz(), at::kLong), counts);
  const c10::IntArrayRef rows(counts.const_data_ptr<int64_t>(), counts.numel());
  const at::Tensor indices = joinRows(transport, mine._indices().t(), rows);
  const at::Tensor values = joinRows(transport, mine._values(), rows);
  tensor.copy_(
      at::sparse_coo_tensor(indices.t(), values, tensor.sizes(), tensor.options()).coalesce());
}

void reduce(Transport& transport, const at::Tensor& tensor, const c10d::ReduceOp& op, int root) {
  const at::Tensor buffer = transport.buffers.input(tensor);
  reductions::reduce(transport, buffer, op, root);
  if (transport.rank() == root) {
    copyBack(tensor, buffer);
  }
}

void allgather(Transport& transport, const at::Tensor& input, const at::Tensor& output) {
  const at::Tensor whole = transport.buffers.output(output);
  // FSDP passes this rank's own part of the output, which needs no copy.
  const bool isInPlace =
      input.const_data_ptr() ==
      static_cast<const char*>(whole.const_data_ptr()) + transport.rank() * input.nbytes();
  transport.allgather(
      isInPlace ? transport.buffers.input(input) : transport.buffers.input(input, whole), whole);
  copyBack(output, whole);
}

void allgather(Transport& transport, const at::Tensor& input, const Tensors& outputs) {
  if (!isEvenAndSmall(outputs)) {
    return exchange(transport, Tensors(transport.size(), input), outputs);
  }
  const at::Tensor whole = transport.buffers.empty(input, input.numel() * transport.size());
  transport.allgather(transport.buffers.input(input), whole);
  Buffers::unpack(outputs, whole);
}

void gather(Transport& transport, const at::Tensor& input, const at::Tensor& output, int root) {
  const bool isRoot = transport.rank() == root;
  const at::Tensor whole = isRoot ? transport.buffers.output(output) : output;
  transport.gather(transport.buffers.input(input, whole), isRoot ? whole : at::Tensor(), root);
  copyBack(output, whole);
}

void gather(Transport& transport, const at::Tensor& input, const Tensors& outputs, int root) {
  const bool isRoot = transport.rank() == root;
  if (input.nbytes() >= kLargeBytes) {
    return exchange(transport, onlyFor(transport, root, input),
                    isRoot ? outputs : Tensors(transport.size()));
  }
  const at::Tensor whole =
      isRoot ? transport.buffers.empty(input, input.numel() * transport.size()) : at::Tensor();
  transport.gather(transport.buffers.input(input), whole, root);
  if (isRoot) {
    Buffers::unpack(outputs, whole);
  }
}

void scatter(Transport& transport, const Tensors& inputs, const at::Tensor& output, int root) {
  const bool isRoot = transport.rank() == root;
  if (output.nbytes() >= kLargeBytes) {
    return exchange(transport, isRoot ? inputs : Tensors(transport.size()),
                    onlyFor(transport, root, output));
  }
  const at::Tensor part = transport.buffers.output(output);
  transport.scatter(isRoot ? transport.buffers.pack(inputs) : at::Tensor(), part, root);
  copyBack(output, part);
}

void reduceScatter(Transport& transport, const at::Tensor& input, const at::Tensor& output,
                   const c10d::ReduceOp& op) {
  const at::Tensor part = transport.buffers.output(output);
  reductions::reduceScatter(transport, transport.buffers.input(input, part), part, op);
  copyBack(output, part);
}

void reduceScatter(Transport& transport, const Tensors& inputs, const at::Tensor& output,
                   const c10d::ReduceOp& op) {
  const at::Tensor part = transport.buffers.output(output);
  if (isEvenAndSmall(inputs)) {
    reductions::reduceScatter(transport, transport.buffers.pack(inputs), part, op);
  } else {
    Tensors parts;
    for (const at::Tensor& input : inputs) {
      parts.push_back(transport.buffers.input(input, part));
    }
    reductions::reduceScatter(transport, parts, part, op);
  }
  copyBack(output, part);
}

void alltoall(Transport& transport, const at::Tensor& input, const at::Tensor& output) {
  const at::Tensor whole = transport.buffers.output(output);
  transport.alltoall(transport.buffers.input(input, whole), whole);
  copyBack(output, whole);
}

void alltoall(Transport& transport, const Tensors& inputs, const Tensors& outputs) {
  exchange(transport, inputs, outputs);
}

void monitoredBarrier(Transport& transport) {
  const at::Tensor token = at::zeros({1}, at::kByte);
  const Tensors none(transport.size());
  Tensors others = partsOf(at::zeros({transport.size()}, at::kByte), transport.size());
  others[0] = at::Tensor();
  if (transport.rank() == 0) {
    transport.exchange(none, others);
    transport.exchange(others, none);
  } else {
    transport.exchange(onlyFor(transport, 0, token), none);
    transport.exchange(none, onlyFor(transport, 0, token));
  }
}

}  // namespace torch_mpi::collectives
