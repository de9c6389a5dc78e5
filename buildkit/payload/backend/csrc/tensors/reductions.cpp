#include "tensors/reductions.hpp"

#include <ATen/ATen.h>

#include <algorithm>

namespace torch_mpi::reductions {
namespace {

// The most that one rank sends another in a round. It bounds the scratch memory.
constexpr int64_t kShardBytes = 512 << 10;
// Below this for each rank, latency matters more than bytes do.
constexpr int64_t kSmallShardBytes = 4 << 10;
// The float32 sums of this many elements stay in a core's cache.
constexpr int64_t kBlockElements = 32 << 10;

at::ScalarType wideType(at::ScalarType type, ReduceType op) {
  if (at::isFloatingType(type)) {
    return type == at::kDouble ? type : at::kFloat;
  }
  return type == at::kLong || op == ReduceType::AVG ? at::kLong : at::kInt;
}

// An average is a sum until its last step.
ReduceType summing(ReduceType op) {
  return op == ReduceType::AVG ? ReduceType::SUM : op;
}

ReduceType typeOf(const c10d::ReduceOp& op) {
  return op.op_ == ReduceType::PREMUL_SUM ? ReduceType::SUM : op.op_;
}

void average(const at::Tensor& sum, ReduceType op, int ranks) {
  if (op == ReduceType::AVG) {
    sum.is_floating_point() ? sum.div_(ranks) : sum.div_(ranks, "trunc");
  }
}

// Complex numbers are summed as pairs of real ones.
at::Tensor asReal(const at::Tensor& buffer) {
  return buffer.is_complex() ? buffer.view(-1).view(c10::toRealValueType(buffer.scalar_type()))
                             : buffer;
}

// Returns a copy, multiplied by the factor, if the operator has one.
at::Tensor premultiplied(const at::Tensor& buffer, const c10d::ReduceOp& op) {
  if (op.op_ != ReduceType::PREMUL_SUM) {
    return buffer;
  }
  const auto& factor = static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
  if (!factor.tensor_factor.defined()) {
    return buffer.mul(factor.double_factor);
  }
  return buffer.view(-1).mul(factor.tensor_factor.to(buffer.options()).view(-1));
}

void combine(at::Tensor result, const at::Tensor& left, const at::Tensor& right, ReduceType op) {
  switch (op) {
    case ReduceType::PRODUCT:
      at::mul_out(result, left, right);
      break;
    case ReduceType::MIN:
      at::minimum_out(result, left, right);
      break;
    case ReduceType::MAX:
      at::maximum_out(result, left, right);
      break;
    case ReduceType::BAND:
      at::bitwise_and_out(result, left, right);
      break;
    case ReduceType::BOR:
      at::bitwise_or_out(result, left, right);
      break;
    case ReduceType::BXOR:
      at::bitwise_xor_out(result, left, right);
      break;
    default:
      at::add_out(result, left, right);
  }
}

// `result` may be the first of the flat `parts`.
void fold(const at::Tensor& result, const Tensors& parts, ReduceType op) {
  const int ranks = static_cast<int>(parts.size());
  const at::ScalarType wide = wideType(result.scalar_type(), op);
  // torch computes a single step in float32 by itself.
  const bool needsWidth = op == ReduceType::AVG || (result.is_floating_point() && ranks > 2);
  if (wide == result.scalar_type() || !needsWidth) {
    for (int index = 1; index < ranks; ++index) {
      combine(result, index == 1 ? parts[0] : result, parts[index], op);
    }
    ranks == 1 ? copyBack(result, parts[0]) : average(result, op, ranks);
    return;
  }
  const int64_t block = result.is_cpu() ? std::min(kBlockElements, result.numel()) : result.numel();
  const Tensors space = partsOf(scratch(result, 2 * block, wide), 2);
  for (int64_t start = 0; start < result.numel(); start += block) {
    const int64_t count = std::min(block, result.numel() - start);
    const at::Tensor total = space[0].narrow(0, 0, count).copy_(parts[0].narrow(0, start, count));
    const at::Tensor next = space[1].narrow(0, 0, count);
    for (int index = 1; index < ranks; ++index) {
      combine(total, total, next.copy_(parts[index].narrow(0, start, count)), op);
    }
    average(total, op, ranks);
    result.narrow(0, start, count).copy_(total);
  }
}

// Every rank sends each other rank its flat shard, and reduces those that it gets.
void reduceShards(Transport& transport, Tensors shards, const at::Tensor& result, ReduceType op) {
  const int rank = transport.rank();
  const int64_t count = result.numel();
  const at::Tensor space = scratch(result, count * (transport.size() - 1), result.scalar_type());
  Tensors parts{std::exchange(shards[rank], at::Tensor())};
  Tensors receives(transport.size());
  for (int peer = 0; peer < transport.size(); ++peer) {
    if (peer != rank) {
      receives[peer] = space.narrow(0, count * static_cast<int64_t>(parts.size() - 1), count);
      parts.push_back(receives[peer]);
    }
  }
  transport.exchange(shards, receives);
  fold(result, parts, op);
}

void allreduceByShards(Transport& transport, const at::Tensor& flat, ReduceType op) {
  const int ranks = transport.size();
  for (const at::Tensor& round : flat.split(ranks * kShardBytes / flat.element_size())) {
    Tensors shards = partsOf(round, ranks);
    const at::Tensor mine = shards[transport.rank()];
    reduceShards(transport, shards, mine, op);
    if (round.numel() % ranks == 0) {
      transport.allgather(mine, round);
    } else {
      Tensors sends(ranks, mine);
      sends[transport.rank()] = shards[transport.rank()] = at::Tensor();
      transport.exchange(sends, shards);
    }
  }
}

// Whether to cast to a type that the transport reduces, which sends more bytes in fewer messages.
bool widens(const Transport& transport, const at::Tensor& whole, ReduceType op) {
  const bool isSmall = static_cast<int64_t>(whole.nbytes()) < kSmallShardBytes * transport.size();
  return (isSmall || job::collectives() == job::Collectives::Mpi) &&
         transport.reduces(wideType(whole.scalar_type(), op), summing(op));
}

at::Tensor widened(const at::Tensor& buffer, ReduceType op) {
  at::Tensor wide = scratch(buffer, buffer.numel(), wideType(buffer.scalar_type(), op));
  wide.copy_(buffer.dim() == 1 ? buffer : buffer.view(-1));
  return wide;
}

void allreduceReal(Transport& transport, const at::Tensor& buffer, ReduceType op) {
  if (transport.reduces(buffer.scalar_type(), op)) {
    transport.allreduce(buffer, op);
  } else if (widens(transport, buffer, op)) {
    const at::Tensor wide = widened(buffer, op);
    transport.allreduce(wide, summing(op));
    average(wide, op, transport.size());
    copyBack(buffer, wide);
  } else {
    allreduceByShards(transport, buffer.view(-1), op);
  }
}

bool reduceScatterInOneCall(Transport& transport, const at::Tensor& input, const at::Tensor& output,
                            ReduceType op) {
  // Open MPI reduces the whole input on one rank and then scatters it, which is slow when large.
  const bool isSmall = static_cast<int64_t>(output.nbytes()) < 16 * kSmallShardBytes;
  if (!isSmall && job::collectives() == job::Collectives::Automatic) {
    return false;
  }
  if (transport.reduces(input.scalar_type(), op)) {
    return transport.reduceScatter(input, output, op);
  }
  if (!widens(transport, input, op)) {
    return false;
  }
  const at::Tensor wide = scratch(output, output.numel(), wideType(output.scalar_type(), op));
  if (!transport.reduceScatter(widened(input, op), wide, summing(op))) {
    return false;
  }
  average(wide, op, transport.size());
  copyBack(output, wide);
  return true;
}

}  // namespace

void allreduce(Transport& transport, const at::Tensor& buffer, const c10d::ReduceOp& op) {
  const at::Tensor values = premultiplied(buffer, op);
  allreduceReal(transport, asReal(values), typeOf(op));
  copyBack(buffer, values);
}

void reduce(Transport& transport, const at::Tensor& buffer, const c10d::ReduceOp& op, int root) {
  const at::Tensor real = asReal(buffer);
  const bool isPlain =
      op.op_ != ReduceType::PREMUL_SUM && transport.reduces(real.scalar_type(), op);
  if (isPlain && transport.reduce(real, op, root)) {
    return;
  }
  if (transport.rank() == root) {
    return allreduce(transport, buffer, op);
  }
  const at::Tensor copy = scratch(buffer, buffer.numel(), buffer.scalar_type());
  allreduce(transport, copy.copy_(buffer.view(-1)), op);
}

void reduceScatter(Transport& transport, const at::Tensor& input, const at::Tensor& output,
                   const c10d::ReduceOp& op) {
  const at::Tensor values = asReal(premultiplied(input, op));
  if (!reduceScatterInOneCall(transport, values, asReal(output), typeOf(op))) {
    reduceScatter(transport, partsOf(values, transport.size()), output, typeOf(op));
  }
}

void reduceScatter(Transport& transport, Tensors parts, const at::Tensor& output,
                   const c10d::ReduceOp& op) {
  int64_t longest = 0;
  for (at::Tensor& part : parts) {
    part = asReal(premultiplied(part, op)).view(-1);
    longest = std::max(longest, part.numel());
  }
  const at::Tensor result = asReal(output).view(-1);
  const int64_t step = kShardBytes / result.element_size();
  for (int64_t start = 0; start < longest; start += step) {
    Tensors shards;
    for (const at::Tensor& part : parts) {
      shards.push_back(part.slice(0, start, start + step));
    }
    reduceShards(transport, shards, result.slice(0, start, start + step), typeOf(op));
  }
}

}  // namespace torch_mpi::reductions
