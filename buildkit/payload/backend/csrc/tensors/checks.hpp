// What one rank can tell about a call's arguments, before any rank starts to wait.

#pragma once

#include <string>

#include "errors.hpp"
#include "tensors/transport.hpp"

namespace torch_mpi {

const char* describe(ReduceType op);

// Each method throws a Refusal that names the call.
class Checks {
 public:
  Checks(const char* call, int groupSize) : call_(call), groupSize_(groupSize) {}

  template <typename... Parts>
  void require(bool condition, const Parts&... otherwise) const {
    if (!condition) {
      refuse(text(otherwise...));
    }
  }

  // torch wraps every argument in a list, for backends that drive several GPUs from one process.
  template <typename Item>
  const Item& only(const std::vector<Item>& items) const {
    require(items.size() == 1, "it takes one tensor or list for each rank, but got ", items.size());
    return items[0];
  }

  int rank(int64_t rank, const char* role) const;
  void onePerRank(const Tensors& tensors) const;
  void sameType(const at::Tensor& model, c10::ArrayRef<at::Tensor> others) const;
  void sameCount(const at::Tensor& model, c10::ArrayRef<at::Tensor> others) const;
  void wholeAndShard(const at::Tensor& whole, const at::Tensor& shard) const;
  void reduction(const at::Tensor& tensor, ReduceType op) const;
  // The rows that go to each rank.
  Tensors split(const at::Tensor& tensor, const std::vector<int64_t>& sizes) const;

  // Layouts, devices and overlap. Returns the device that all are on.
  c10::Device tensors(const Tensors& inputs, const Tensors& outputs) const;

 private:
  [[noreturn]] void refuse(const std::string& reason) const;
  void apart(const Tensors& outputs) const;

  const char* call_;
  int groupSize_;
};

}  // namespace torch_mpi
