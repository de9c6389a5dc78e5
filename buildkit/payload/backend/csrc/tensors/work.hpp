#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <exception>
#include <optional>

#include "job/operation.hpp"
#include "tensors/buffers.hpp"

namespace torch_mpi {

// "mpi:all_reduce" to the profiler, and "all_reduce" in messages.
struct CallName {
  const char* title;
  c10d::OpType type;

  const char* name() const { return title + sizeof("mpi:") - 1; }
};

// The handle that a caller gets. When it completes, the results are ready on every stream.
class Work : public c10d::Work {
 public:
  Work(const CallName& call, const Tensors& inputs, Tensors outputs, c10::Device device);

  // Call it before anyone else sees the handle. `members` lives as long as the handle.
  void setOperation(const Operation& operation, std::shared_ptr<const Members> members);

  // Runs the future's callbacks, which may block. Only the first call counts.
  void complete(const std::exception_ptr& error);

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override;

 protected:
  [[noreturn]] void throwTimeout(std::chrono::milliseconds timeout) const;

  const c10::Device device_;
  Operation operation_{};

 private:
  void settle(c10::ivalue::Future& future) const;

  const Tensors outputs_;
  std::shared_ptr<const Members> members_;
  // Set once the outcome is known, which is before the callbacks run and `wait` returns.
  std::optional<std::exception_ptr> outcome_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

// The current exception, with the operation named in its message.
std::exception_ptr describeFailure(const Operation& operation);

}  // namespace torch_mpi
