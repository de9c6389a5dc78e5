#include "tensors/buffers.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "job/job.hpp"

namespace torch_mpi {
namespace {

// A large malloc maps new pages each time, and touching them costs more than the message does.
// GPU memory and pinned memory have caching allocators already.
class HostMemory {
 public:
  static constexpr int64_t kSmallest = 64 << 10;
  static constexpr int64_t kMostKept = 256 << 20;

  at::Tensor take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto fits = [&](const at::Tensor& block) {
      return block.storage().use_count() == 1 && bytes <= block.numel() &&
             block.numel() <= 2 * bytes;
    };
    auto found = std::find_if(blocks_.begin(), blocks_.end(), fits);
    if (found == blocks_.end()) {
      const c10::InferenceMode notInference(false);
      at::Tensor block = at::empty({bytes}, at::kByte);
      for (kept_ += bytes; kept_ > kMostKept; blocks_.erase(blocks_.begin())) {
        kept_ -= blocks_.front().numel();
      }
      found = blocks_.insert(blocks_.end(), std::move(block));
    }
    return found->narrow(0, 0, bytes);
  }

 private:
  std::mutex mutex_;
  Tensors blocks_;
  int64_t kept_ = 0;
};

std::atomic<int64_t> hostCopyCount{0};

int64_t bytesSpanned(const at::Tensor& tensor) {
  int64_t last = 0;
  for (int64_t dimension = 0; dimension < tensor.dim(); ++dimension) {
    last += (tensor.size(dimension) - 1) * tensor.stride(dimension);
  }
  return (last + 1) * tensor.element_size();
}

}  // namespace

at::Tensor scratch(const at::Tensor& like, int64_t count, at::ScalarType type) {
  const int64_t bytes = count * static_cast<int64_t>(c10::elementSize(type));
  if (like.is_cpu() && HostMemory::kSmallest <= bytes && bytes <= HostMemory::kMostKept / 2) {
    return instance<HostMemory>().take(bytes).view(type);
  }
  return at::empty({count}, at::TensorOptions(type).device(like.device()));
}

Tensors partsOf(const at::Tensor& flat, int count) {
  return flat.view(-1).tensor_split(count);
}

Tensors partsOf(const at::Tensor& flat, const Tensors& sizes) {
  std::vector<int64_t> counts;
  for (const at::Tensor& tensor : sizes) {
    counts.push_back(tensor.defined() ? tensor.numel() : 0);
  }
  return flat.view(-1).split_with_sizes(counts);
}

bool mayShareMemory(const at::Tensor& first, const at::Tensor& second) {
  if (first.numel() == 0 || second.numel() == 0 || first.device() != second.device()) {
    return false;
  }
  const auto* const one = static_cast<const char*>(first.const_data_ptr());
  const auto* const other = static_cast<const char*>(second.const_data_ptr());
  return one < other + bytesSpanned(second) && other < one + bytesSpanned(first);
}

void copyBack(const at::Tensor& tensor, const at::Tensor& buffer) {
  if (!tensor.is_same(buffer)) {
    tensor.copy_(buffer.view(tensor.sizes()));
  }
}

int64_t hostCopies() {
  return hostCopyCount;
}

bool Buffers::needsHost(const at::Tensor& tensor) const {
  return !tensor.is_cpu() && !mpiTakesGpuMemory_;
}

at::Tensor Buffers::empty(const at::Tensor& like, int64_t count) const {
  if (!needsHost(like)) {
    return scratch(like, count, like.scalar_type());
  }
  if (hostCopyCount++ == 0) {
    TORCH_WARN("The MPI backend is copying GPU tensors through host memory, which is slow: ",
               job::gpuSupport().reason,
               ". Use a GPU-aware MPI, or set TORCH_MPI_GPU_AWARE=1 if this is one.");
  }
  return at::empty({count}, at::TensorOptions(like.scalar_type()).pinned_memory(true));
}

at::Tensor Buffers::output(const at::Tensor& tensor) const {
  const bool isPlain = tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
  return isPlain && !needsHost(tensor) ? tensor : empty(tensor, tensor.numel());
}

at::Tensor Buffers::input(const at::Tensor& tensor, c10::ArrayRef<at::Tensor> outputs) const {
  const bool isOverwritten = std::any_of(outputs.begin(), outputs.end(), [&](const auto& output) {
    return mayShareMemory(tensor, output);
  });
  at::Tensor buffer = isOverwritten ? empty(tensor, tensor.numel()) : output(tensor);
  if (!buffer.is_same(tensor)) {
    buffer.view(tensor.sizes()).copy_(tensor);
  }
  return buffer;
}

at::Tensor Buffers::pack(const Tensors& tensors) const {
  int64_t count = 0;
  for (const at::Tensor& tensor : tensors) {
    count += tensor.numel();
  }
  at::Tensor flat = empty(tensors.front(), count);
  const Tensors parts = partsOf(flat, tensors);
  for (size_t index = 0; index < tensors.size(); ++index) {
    parts[index].view(tensors[index].sizes()).copy_(tensors[index]);
  }
  return flat;
}

void Buffers::unpack(const Tensors& tensors, const at::Tensor& flat) {
  const Tensors parts = partsOf(flat, tensors);
  for (size_t index = 0; index < tensors.size(); ++index) {
    copyBack(tensors[index], parts[index]);
  }
}

}  // namespace torch_mpi
