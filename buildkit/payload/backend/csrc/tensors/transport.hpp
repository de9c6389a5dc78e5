// What moves a group's buffers: MPI itself, or a source's own backend behind the guard.

#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <memory>

#include "job/job.hpp"
#include "tensors/buffers.hpp"

namespace torch_mpi {

using ReduceType = c10d::ReduceOp::RedOpType;

// The tags of a group's communicator. A caller's tags follow these.
enum GroupTag { ArrivalTag, ExchangeTag, FirstCallerTag };

// A send or receive that has been posted.
struct Posted {
  virtual ~Posted() = default;
  virtual bool isDone() = 0;
  // Withdraws a receive. Returns false if it cannot be polled to its end afterwards.
  virtual bool cancel() = 0;
  virtual bool wasCancelled() const = 0;
  virtual int sender() const = 0;
};

// Every tensor here is a buffer. Collectives block, and a group runs one at a time.
// Those that a transport does not override are built from `exchange`.
class Transport {
 public:
  Transport(job::Membership membership, bool takesGpuMemory);
  virtual ~Transport() = default;

  const job::Membership& membership() const { return membership_; }
  int rank() const { return membership_.members.rank; }
  int size() const { return static_cast<int>(membership_.members.ranks.size()); }

  // Names the collective that the next calls belong to.
  void begin(const Operation& operation) { operation_ = &operation; }
  const Operation& operation() const { return *operation_; }

  // Both lists have an entry for each rank, which is undefined if nothing goes there or comes from
  // there. Every rank of the group must call it.
  virtual void exchange(const Tensors& sends, const Tensors& receives) = 0;

  // Whether `exchange` blocks inside MPI, where it can neither time out nor serve the store.
  virtual bool exchangeBlocks() const { return false; }

  virtual void broadcast(const at::Tensor& buffer, int root);
  // `input` may be this rank's part of `output`.
  virtual void allgather(const at::Tensor& input, const at::Tensor& output);
  virtual void gather(const at::Tensor& input, const at::Tensor& output, int root);
  virtual void scatter(const at::Tensor& input, const at::Tensor& output, int root);
  virtual void alltoall(const at::Tensor& input, const at::Tensor& output);
  // Called once every rank has arrived.
  virtual void barrier() {}

  // The reductions below are called only for a dtype and operator that this accepts.
  virtual bool reduces(at::ScalarType type, ReduceType op) const = 0;
  virtual void allreduce(const at::Tensor& buffer, ReduceType op) = 0;
  // These return false if the caller must build them from other calls.
  virtual bool reduce(const at::Tensor& buffer, ReduceType op, int root);
  virtual bool reduceScatter(const at::Tensor& input, const at::Tensor& output, ReduceType op);

  // Any thread may call these, beside a collective.
  virtual std::unique_ptr<Posted> send(const at::Tensor& buffer, int peer, int tag) = 0;
  virtual std::unique_ptr<Posted> receive(const at::Tensor& buffer, int peer, int tag) = 0;

  const Buffers buffers;

 protected:
  mpi::Communicator& communicator() const { return *membership_.communicator; }

 private:
  job::Membership membership_;
  const Operation* operation_ = nullptr;
};

std::shared_ptr<Transport> makeMpiTransport(job::Membership membership);
std::shared_ptr<Transport> makeSourceTransport(job::Membership membership,
                                               c10::intrusive_ptr<c10d::Backend> source);

}  // namespace torch_mpi
