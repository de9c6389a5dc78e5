// Runs a group's collectives one at a time, in the order of their calls.

#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "tensors/transport.hpp"
#include "tensors/work.hpp"

namespace torch_mpi {

struct Collective {
  CallName call;
  Tensors inputs;
  Tensors outputs;
  std::function<void(Transport&, const Tensors& inputs, const Tensors& outputs)> run;

  // The rest must be the same on every rank.
  // A tensor whose size and dtype are the same on every rank, if the call has one.
  at::Tensor common = {};
  int root = -1;
  ReduceType op = ReduceType::UNUSED;
};

// A group, as its queued collectives and its transfers keep it alive.
struct Channel {
  std::shared_ptr<Transport> transport;
  std::shared_ptr<const Members> members;
  std::atomic<uint64_t>* issued;
};

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  // If the caller blocks anyway and nothing is queued, the collective runs on the caller's thread.
  // It then returns null, unless the profiler needs a handle.
  c10::intrusive_ptr<Work> submit(Channel channel, Collective collective, c10::Device device,
                                  std::chrono::milliseconds timeout, bool callerBlocks);

 private:
  struct Entry;

  std::exception_ptr execute(const Channel& channel, const Collective& collective,
                             const Operation& operation);
  void runInBackground(std::shared_ptr<Entry> entry);
  void startNext();
  void abandon(Work& stuck, const std::string& failure);

  std::mutex mutex_;
  bool isBusy_ = false;
  std::deque<std::shared_ptr<Entry>> waiting_;
  // After a failure the ranks are out of step, so every later collective fails too.
  std::atomic<bool> hasFailed_{false};
  std::atomic<uint64_t> failedSequence_{0};
};

}  // namespace torch_mpi
