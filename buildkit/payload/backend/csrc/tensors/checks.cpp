#include "tensors/checks.hpp"

#include <ATen/MemoryOverlap.h>

#include <algorithm>
#include <array>
#include <optional>

namespace torch_mpi {
namespace {

bool canReduce(at::ScalarType type, ReduceType op) {
  const bool isSum = op == ReduceType::SUM || op == ReduceType::AVG || op == ReduceType::PREMUL_SUM;
  const bool isBitwise = op == ReduceType::BAND || op == ReduceType::BOR || op == ReduceType::BXOR;
  switch (type) {
    case at::kHalf:
    case at::kBFloat16:
    case at::kFloat:
    case at::kDouble:
      return !isBitwise;
    case at::kComplexHalf:
    case at::kComplexFloat:
    case at::kComplexDouble:
      return isSum;
    case at::kBool:
      return op != ReduceType::AVG && op != ReduceType::PREMUL_SUM;
    case at::kByte:
    case at::kChar:
    case at::kShort:
    case at::kInt:
    case at::kLong:
      return op != ReduceType::PREMUL_SUM;
    default:
      return false;
  }
}

}  // namespace

const char* describe(ReduceType op) {
  static constexpr std::array kNames{"ReduceOp.SUM",   "ReduceOp.AVG",  "ReduceOp.PRODUCT",
                                     "ReduceOp.MIN",   "ReduceOp.MAX",  "ReduceOp.BAND",
                                     "ReduceOp.BOR",   "ReduceOp.BXOR", "ReduceOp.PREMUL_SUM",
                                     "ReduceOp.UNUSED"};
  return kNames.at(op);
}

void Checks::refuse(const std::string& reason) const {
  throw Refusal(text("The MPI backend refuses this ", call_, ": ", reason, "."));
}

int Checks::rank(int64_t rank, const char* role) const {
  require(0 <= rank && rank < groupSize_, "the ", role, " is ", rank,
          ", but the group's ranks are 0 to ", groupSize_ - 1);
  return static_cast<int>(rank);
}

void Checks::onePerRank(const Tensors& tensors) const {
  require(static_cast<int>(tensors.size()) == groupSize_, "the list has ", tensors.size(),
          " tensors, but needs one for each of the ", groupSize_, " ranks");
}

void Checks::sameType(const at::Tensor& model, c10::ArrayRef<at::Tensor> others) const {
  for (const at::Tensor& other : others) {
    require(other.scalar_type() == model.scalar_type(), "its tensors need one dtype, but have ",
            model.scalar_type(), " and ", other.scalar_type());
  }
}

void Checks::sameCount(const at::Tensor& model, c10::ArrayRef<at::Tensor> others) const {
  sameType(model, others);
  for (const at::Tensor& other : others) {
    require(other.numel() == model.numel(), "its tensors need equal sizes, but have ",
            model.sizes(), " and ", other.sizes());
  }
}

void Checks::wholeAndShard(const at::Tensor& whole, const at::Tensor& shard) const {
  sameType(whole, shard);
  require(whole.numel() == shard.numel() * groupSize_, "a tensor of ", whole.numel(),
          " elements is not ", groupSize_, " shards of ", shard.numel());
}

void Checks::reduction(const at::Tensor& tensor, ReduceType op) const {
  if (op >= ReduceType::UNUSED || !canReduce(tensor.scalar_type(), op)) {
    throw Refusal(text("The MPI backend does not support ", describe(op), " on dtype ",
                       tensor.scalar_type(), "."));
  }
}

Tensors Checks::split(const at::Tensor& tensor, const std::vector<int64_t>& sizes) const {
  require(tensor.dim() > 0, "a tensor with no dimensions cannot be split");
  if (sizes.empty()) {
    require(tensor.size(0) % groupSize_ == 0, tensor.size(0), " rows do not divide among ",
            groupSize_, " ranks. Give split sizes");
    return tensor.tensor_split(groupSize_);
  }
  const bool fits = static_cast<int>(sizes.size()) == groupSize_ &&
                    *std::min_element(sizes.begin(), sizes.end()) >= 0 &&
                    c10::sum_integers(sizes) == tensor.size(0);
  require(fits, "the split sizes ", c10::IntArrayRef(sizes), " do not divide ", tensor.size(0),
          " rows among ", groupSize_, " ranks");
  return tensor.split_with_sizes(sizes);
}

c10::Device Checks::tensors(const Tensors& inputs, const Tensors& outputs) const {
  std::optional<c10::Device> device;
  for (const Tensors* side : {&inputs, &outputs}) {
    for (const at::Tensor& tensor : *side) {
      require(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
              "it takes only dense tensors that are not quantized or nested");
      device = device.value_or(tensor.device());
      require(tensor.device() == *device, "its tensors need one device, but are on ", *device,
              " and ", tensor.device());
    }
  }
  apart(outputs);
  return device.value_or(c10::kCPU);
}

void Checks::apart(const Tensors& outputs) const {
  std::vector<const at::Tensor*> byAddress;
  for (const at::Tensor& output : outputs) {
    require(output.is_contiguous() || at::has_internal_overlap(output) != at::MemOverlap::Yes,
            "elements of an output share memory, as after expand(). Clone it first");
    if (outputs.size() > 1 && output.numel() > 0) {
      byAddress.push_back(&output);
    }
  }
  std::sort(byAddress.begin(), byAddress.end(), [](const auto* left, const auto* right) {
    return left->const_data_ptr() < right->const_data_ptr();
  });
  for (size_t index = 1; index < byAddress.size(); ++index) {
    const at::Tensor& first = *byAddress[index - 1];
    const at::Tensor& second = *byAddress[index];
    // The columns of a matrix interleave without overlapping.
    const bool isCertain =
        first.const_data_ptr() == second.const_data_ptr() || first.is_non_overlapping_and_dense();
    require(!isCertain || !mayShareMemory(first, second),
            "two outputs share memory, as in [tensor] * n. Make a new tensor for each");
  }
}

}  // namespace torch_mpi
