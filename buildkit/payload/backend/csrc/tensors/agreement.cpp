#include "tensors/agreement.hpp"

#include <torch/csrc/distributed/c10d/debug.h>

#include "errors.hpp"
#include "job/arrival.hpp"
#include "tensors/checks.hpp"

namespace torch_mpi {
namespace {

constexpr size_t kArrivalBytes = 1 << 20;
constexpr int64_t kNone = -1;

enum Field { Call, Dtype, Elements, Shape, Root, Operator };

// Ranks may view the same elements differently, so shapes are compared only when debugging.
int64_t shapeOf(const at::Tensor& tensor) {
  uint64_t hash = 0;
  if (c10d::debug_level() == c10d::DebugLevel::Detail) {
    for (const int64_t size : tensor.sizes()) {
      hash = hash * 1000003 + size + 1;
    }
  }
  return static_cast<int64_t>(hash);
}

Signature signatureOf(const Collective& collective) {
  Signature signature{
      static_cast<int64_t>(collective.call.type), kNone, kNone, 0, collective.root, collective.op};
  if (const at::Tensor& common = collective.common; common.defined()) {
    signature[Dtype] = static_cast<int64_t>(common.scalar_type());
    signature[Elements] = common.numel();
    signature[Shape] = shapeOf(common);
  }
  return signature;
}

std::string describeClaim(const Claim& claim) {
  const Signature& signature = claim.signature;
  std::string words =
      text("rank ", claim.rank, " called ", opTypeToString(c10d::OpType(signature[Call])));
  if (signature[Dtype] != kNone) {
    words += text(" on ", signature[Elements], " elements of ", at::ScalarType(signature[Dtype]));
  }
  if (signature[Root] != kNone) {
    words += text(" with root ", signature[Root]);
  }
  if (signature[Operator] != ReduceType::UNUSED) {
    words += text(" with ", describe(ReduceType(signature[Operator])));
  }
  return words;
}

}  // namespace

void checkAgreement(Transport& transport, const Collective& collective) {
  const job::Membership& group = transport.membership();
  const at::Tensor& common = collective.common;
  const bool isLarge = common.defined() && common.numel() * common.itemsize() >= kArrivalBytes;
  const bool isBarrier = collective.call.type == c10d::OpType::BARRIER;
  // A monitored barrier waits in `exchange`, whose timeout names the missing rank.
  const bool isMonitored = collective.call.type == c10d::OpType::UNKNOWN;
  if ((isMonitored && !transport.exchangeBlocks()) ||
      !(group.arrivesAlways || isLarge || isBarrier)) {
    return;
  }
  const Operation& operation = transport.operation();
  auto [least, greatest] =
      arrive(operation, signatureOf(collective), *group.communicator, ArrivalTag);
  if (least.signature == greatest.signature) {
    return;
  }
  greatest.signature[Shape] = least.signature[Shape];
  throw Refusal(operation.failure(text(
      "the ranks' calls do not match: ", describeClaim(least), ", and ", describeClaim(greatest),
      least.signature == greatest.signature ? " in another shape" : "")));
}

}  // namespace torch_mpi
