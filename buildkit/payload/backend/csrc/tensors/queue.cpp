#include "tensors/queue.hpp"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/record_function.h>

#include <utility>

#include "errors.hpp"
#include "streams.hpp"
#include "tensors/agreement.hpp"

namespace torch_mpi {

struct Queue::Entry {
  Channel channel;
  Collective collective;
  Operation operation;
  c10::Device device;
  std::shared_ptr<c10::Event> callerMark;
  c10::intrusive_ptr<Work> work;
};

c10::intrusive_ptr<Work> Queue::submit(Channel channel, Collective collective, c10::Device device,
                                       std::chrono::milliseconds timeout, bool callerBlocks) {
  Operation operation{channel.members.get(), collective.call.name(), 0, timeout};
  const auto makeWork = [&] {
    return c10::make_intrusive<Work>(collective.call, collective.inputs, collective.outputs,
                                     device);
  };

  std::unique_lock lock(mutex_);
  if (callerBlocks && !isBusy_) {
    isBusy_ = true;
    operation.sequence = ++*channel.issued;
    job::collectiveBegan();
    lock.unlock();
    const c10::intrusive_ptr<Work> work = at::hasCallbacks() ? makeWork() : nullptr;
    const c10::OptionalDeviceGuard current(device.is_cpu() ? std::nullopt : std::optional(device));
    const std::exception_ptr error = execute(channel, collective, operation);
    startNext();
    if (work) {
      work->setOperation(operation, channel.members);
      work->complete(error);
    }
    blockIfPythonEnded();
    if (error) {
      std::rethrow_exception(error);
    }
    return work;
  }
  lock.unlock();

  const c10::intrusive_ptr<Work> work = makeWork();
  const auto entry = std::make_shared<Entry>(Entry{std::move(channel), std::move(collective),
                                                   operation, device, streams::mark(device), work});
  lock.lock();
  entry->operation.sequence = ++*entry->channel.issued;
  work->setOperation(entry->operation, entry->channel.members);
  job::collectiveBegan();
  // A failed queue may be stuck inside MPI for good, and what is added to it fails at once.
  if (std::exchange(isBusy_, true) && !hasFailed_) {
    waiting_.push_back(entry);
  } else {
    lock.unlock();
    runInBackground(entry);
  }
  return work;
}

std::exception_ptr Queue::execute(const Channel& channel, const Collective& collective,
                                  const Operation& operation) {
  if (hasFailed_) {
    return std::make_exception_ptr(Failure(operation.failure(
        text("the group cannot be used since its collective with sequence number ",
             failedSequence_.load(), " failed"))));
  }
  try {
    const at::AutoDispatchBelowADInplaceOrView noAutograd;
    channel.transport->begin(operation);
    checkAgreement(*channel.transport, collective);
    collective.run(*channel.transport, collective.inputs, collective.outputs);
    return nullptr;
  } catch (const Refusal&) {
    return std::current_exception();
  } catch (const std::exception&) {
    failedSequence_ = operation.sequence;
    hasFailed_ = true;
    // Freeing the communicator could hand its messages to a later one.
    new std::shared_ptr<Transport>(channel.transport);
    return describeFailure(operation);
  }
}

void Queue::runInBackground(std::shared_ptr<Entry> entry) {
  inBackground([self = shared_from_this(), entry = std::move(entry)] {
    Operation operation = entry->operation;
    operation.onStuck = [self, work = entry->work](const std::string& failure) {
      self->abandon(*work, failure);
    };
    std::exception_ptr error;
    try {
      streams::adopt(entry->device);
      streams::SideStream stream(entry->device);
      stream.waitForCaller(entry->callerMark.get());
      error = self->execute(entry->channel, entry->collective, operation);
      stream.finish();
    } catch (const std::exception&) {
      error = describeFailure(operation);
    }
    // The group may have been destroyed, and then its communicator is freed here.
    entry->channel.transport.reset();
    // This comes first, so that a callback can wait for a later collective.
    self->startNext();
    entry->work->complete(error);
  });
}

void Queue::startNext() {
  std::unique_lock lock(mutex_);
  job::collectiveEnded();
  if (waiting_.empty()) {
    isBusy_ = false;
    return;
  }
  std::shared_ptr<Entry> next = std::move(waiting_.front());
  waiting_.pop_front();
  lock.unlock();
  runInBackground(std::move(next));
}

void Queue::abandon(Work& stuck, const std::string& failure) {
  std::unique_lock lock(mutex_);
  failedSequence_ = stuck.getSequencenumber();
  hasFailed_ = true;
  const auto behind = std::exchange(waiting_, {});
  lock.unlock();
  for (const std::shared_ptr<Entry>& entry : behind) {
    runInBackground(entry);
  }
  stuck.complete(std::make_exception_ptr(Failure(failure)));
}

}  // namespace torch_mpi
