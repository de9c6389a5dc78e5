#include "tensors/work.hpp"

#include <ATen/record_function.h>

#include <utility>

#include "errors.hpp"

namespace torch_mpi {

Work::Work(const CallName& call, const Tensors& inputs, Tensors outputs, c10::Device device)
    : c10d::Work(-1, call.type, at::hasCallbacks() ? call.title : nullptr,
                 at::hasCallbacks() ? std::optional(inputs) : std::nullopt),
      device_(device),
      outputs_(std::move(outputs)) {}

void Work::setOperation(const Operation& operation, std::shared_ptr<const Members> members) {
  members_ = std::move(members);
  operation_ = operation;
  operation_.members = members_.get();
}

void Work::complete(const std::exception_ptr& error) {
  std::unique_lock lock(mutex_);
  if (outcome_) {
    return;
  }
  outcome_ = error;
  const auto future = future_;
  lock.unlock();
  if (future) {
    whilePythonRuns([&] { settle(*future); });
  }
  finish(error);
}

void Work::settle(c10::ivalue::Future& future) const {
  *outcome_ ? future.setError(*outcome_) : future.markCompleted(c10::IValue(outputs_));
}

bool Work::wait(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  const auto isCompleted = [&] { return completed_; };
  if (timeout.count() <= 0) {
    cv_.wait(lock, isCompleted);
  } else if (!cv_.wait_for(lock, std::min<decltype(timeout)>(timeout, std::chrono::hours(24 * 365)),
                           isCompleted)) {
    throwTimeout(timeout);
  }
  lock.unlock();
  blockIfPythonEnded();
  return c10d::Work::wait(kNoTimeout);
}

void Work::throwTimeout(std::chrono::milliseconds timeout) const {
  throw Failure(operation_.failure(timedOutAfter(timeout)));
}

std::vector<at::Tensor> Work::result() {
  return outputs_;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  const std::lock_guard lock(mutex_);
  if (!future_) {
    // A future that knows its GPU also orders the kernels of its callbacks.
    future_ = c10::make_intrusive<c10::ivalue::Future>(
        c10::ListType::ofTensors(),
        device_.is_cpu() ? std::vector<c10::Device>() : std::vector<c10::Device>{device_});
    if (outcome_) {
      settle(*future_);
    }
  }
  return future_;
}

uint64_t Work::getSequencenumber() const {
  return operation_.sequence;
}

std::exception_ptr describeFailure(const Operation& operation) {
  try {
    throw;
  } catch (const Refusal&) {
    return std::current_exception();
  } catch (const c10::Error& error) {
    return std::make_exception_ptr(Failure(operation.failure(error.what_without_backtrace())));
  } catch (const std::exception& error) {
    return std::make_exception_ptr(Failure(operation.failure(error.what())));
  }
}

}  // namespace torch_mpi
