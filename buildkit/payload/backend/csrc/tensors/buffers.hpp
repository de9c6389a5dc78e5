// Turns a caller's tensors, of any strides and device, into memory that MPI can take.

#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace torch_mpi {

using Tensors = std::vector<at::Tensor>;

// A flat tensor with any contents, on the same kind of memory as `like`.
at::Tensor scratch(const at::Tensor& like, int64_t count, at::ScalarType type);

// `flat`, cut into equal parts, or into parts with as many elements as `sizes` have.
Tensors partsOf(const at::Tensor& flat, int count);
Tensors partsOf(const at::Tensor& flat, const Tensors& sizes);

// Errs towards yes, for tensors whose elements interleave.
bool mayShareMemory(const at::Tensor& first, const at::Tensor& second);

// Does nothing if `buffer` is the tensor itself.
void copyBack(const at::Tensor& tensor, const at::Tensor& buffer);

// How many GPU tensors went through host memory.
int64_t hostCopies();

// A buffer is contiguous, and of any shape. It is the tensor itself where that will do.
class Buffers {
 public:
  explicit Buffers(bool mpiTakesGpuMemory) : mpiTakesGpuMemory_(mpiTakesGpuMemory) {}

  // Flat, and new.
  at::Tensor empty(const at::Tensor& like, int64_t count) const;
  // For MPI to write. Follow it with `copyBack`.
  at::Tensor output(const at::Tensor& tensor) const;
  // With the tensor's values. It is a copy if it would share memory with one of `outputs`.
  at::Tensor input(const at::Tensor& tensor, c10::ArrayRef<at::Tensor> outputs = {}) const;
  // The values of all, one after another, in a new flat buffer.
  at::Tensor pack(const Tensors& tensors) const;
  static void unpack(const Tensors& tensors, const at::Tensor& flat);

 private:
  bool needsHost(const at::Tensor& tensor) const;

  const bool mpiTakesGpuMemory_;
};

}  // namespace torch_mpi
