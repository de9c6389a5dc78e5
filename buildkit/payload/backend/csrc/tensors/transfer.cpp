#include "tensors/transfer.hpp"

#include <ATen/core/LegacyTypeDispatch.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "errors.hpp"
#include "job/departures.hpp"
#include "job/progress.hpp"
#include "streams.hpp"

namespace torch_mpi {
namespace {

// Whichever thread polls it to its end completes it: the one that waits, or the progress thread.
class Transfer final : public Work {
 public:
  Transfer(const CallName& call, const at::Tensor& tensor)
      : Work(call, {tensor}, {tensor}, tensor.device()), tensor_(tensor) {}

  void post(std::shared_ptr<Transport> transport, int tag);

  bool isCompleted() override {
    if (poll([] {})) {
      deliver();
    }
    return Work::isCompleted();
  }

  // As with Gloo, the group's timeout counts from here: a receive may be posted long in advance.
  // After a timeout of the caller's own, the transfer goes on and can be waited for again.
  bool wait(std::chrono::milliseconds timeout) override {
    const bool hasOwnTimeout = timeout.count() > 0;
    Operation waiting = operation_;
    waiting.timeout = hasOwnTimeout ? std::chrono::milliseconds(0) : operation_.timeout;
    Wait wait(waiting, static_cast<int64_t>(tensor_.nbytes()));
    Clock::duration waited{};
    while (!hasEnded_) {
      if (poll([&] { waited = wait.pause(); })) {
        deliver();
      } else if (hasOwnTimeout &&
                 std::chrono::duration_cast<decltype(timeout)>(waited) >= timeout) {
        throwTimeout(timeout);
      }
    }
    return Work::wait(kNoTimeout);
  }

  int sourceRank() const override { return sender_; }

 private:
  class Entry;

  bool isReceive() const { return operation_.kind == Operation::Receive; }

  // Returns true to the one caller that must then call `deliver`. `whileWaiting` runs if the
  // transfer has not ended, and may throw to fail it.
  bool poll(const Task& whileWaiting) {
    std::exception_ptr error;
    try {
      if (!isDone()) {
        whileWaiting();
        return false;
      }
    } catch (const std::exception&) {
      error = describeFailure(operation_);
    }
    const std::lock_guard lock(polling_);
    if (hasEnded_.exchange(true)) {
      return false;
    }
    error_ = error;
    progress::remove(*entry_);
    return true;
  }

  bool isDone() {
    const std::lock_guard lock(polling_);
    if (hasEnded_) {
      return true;
    }
    if (failure_.empty()) {
      try {
        if (!posted_->isDone()) {
          return false;
        }
        failure_ = posted_->wasCancelled() ? "the process is exiting" : "";
      } catch (const Failure& failure) {
        failure_ = failure.what();
      }
    }
    // Kept, because MPI reports an error once and another thread may end the transfer first.
    if (!failure_.empty()) {
      throw Failure(failure_);
    }
    sender_ = isReceive() ? posted_->sender() : -1;
    return true;
  }

  void deliver() {
    try {
      posted_.reset();
      if (!error_ && isReceive() && !buffer_.is_same(tensor_)) {
        const at::AutoDispatchBelowADInplaceOrView noAutograd;
        streams::SideStream stream(device_);
        copyBack(tensor_, buffer_);
        stream.finish();
      }
    } catch (const std::exception&) {
      error_ = describeFailure(operation_);
    }
    buffer_.reset();
    transport_.reset();
    complete(error_);
  }

  const at::Tensor tensor_;
  at::Tensor buffer_;
  std::shared_ptr<Transport> transport_;
  const progress::Pending* entry_ = nullptr;
  std::mutex polling_;
  std::unique_ptr<Posted> posted_;
  std::string failure_;
  std::exception_ptr error_;
  std::atomic<int> sender_{-1};
  std::atomic<bool> hasEnded_{false};
};

// Keeps the transfer going after its caller has dropped the handle.
class Transfer::Entry final : public progress::Pending {
 public:
  explicit Entry(c10::intrusive_ptr<Transfer> transfer) : transfer_(std::move(transfer)) {}

  void advance() override {
    const bool endedHere = transfer_->poll([this] {
      Operation untimed = transfer_->operation_;
      untimed.timeout = {};
      if (const auto reason = untimed.reasonToGiveUp(Clock::now() - postedAt_)) {
        throw Failure(*reason);
      }
    });
    if (endedHere) {
      inBackground([transfer = transfer_] {
        streams::adopt(transfer->device_);
        transfer->deliver();
      });
    }
  }

  void cancelIfReceive() override {
    const std::lock_guard lock(transfer_->polling_);
    if (isReceive() && !transfer_->hasEnded_ && !transfer_->posted_->cancel()) {
      transfer_->failure_ = "the process is exiting";
    }
  }

  bool isReceive() const override { return transfer_->isReceive(); }

 private:
  const c10::intrusive_ptr<Transfer> transfer_;
  const Clock::time_point postedAt_ = Clock::now();
};

void Transfer::post(std::shared_ptr<Transport> transport, int tag) {
  transport_ = std::move(transport);
  try {
    const at::AutoDispatchBelowADInplaceOrView noAutograd;
    const c10::OptionalDeviceGuard current(device_);
    const Buffers& buffers = transport_->buffers;
    buffer_ = isReceive() ? buffers.output(tensor_) : buffers.input(tensor_);
    streams::waitBeforeTransfer(device_);
    posted_ = isReceive() ? transport_->receive(buffer_, operation_.peer, tag)
                          : transport_->send(buffer_, operation_.peer, tag);
  } catch (const std::exception&) {
    std::rethrow_exception(describeFailure(operation_));
  }
  auto entry =
      std::make_shared<Entry>(c10::intrusive_ptr<Transfer>::unsafe_reclaim_from_nonowning(this));
  entry_ = entry.get();
  progress::add(std::move(entry));
}

}  // namespace

c10::intrusive_ptr<Work> postTransfer(std::shared_ptr<Transport> transport, const CallName& call,
                                      const Operation& operation,
                                      std::shared_ptr<const Members> members,
                                      const at::Tensor& tensor, int tag) {
  auto transfer = c10::make_intrusive<Transfer>(call, tensor);
  transfer->setOperation(operation, std::move(members));
  transfer->post(std::move(transport), tag);
  return transfer;
}

}  // namespace torch_mpi
