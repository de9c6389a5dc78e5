// The backend's own transport. Which MPI call it makes depends only on what all ranks know alike.

#include <algorithm>
#include <climits>
#include <list>
#include <optional>
#include <utility>

#include "errors.hpp"
#include "job/watchdog.hpp"
#include "streams.hpp"
#include "tensors/transport.hpp"

namespace torch_mpi {
namespace {

// MPI's counts are `int`, and some MPIs also keep a message's size in bytes in one.
constexpr int64_t kMostBytesAtOnce = int64_t{1} << 30;

int64_t bytesOf(const at::Tensor& buffer) {
  return static_cast<int64_t>(buffer.nbytes());
}

void* addressOf(const at::Tensor& buffer) {
  return buffer.defined() ? buffer.data_ptr() : nullptr;
}

mpi::Memory memoryOf(const at::Tensor& buffer) {
  return {buffer.data_ptr(), bytesOf(buffer), std::make_shared<at::Tensor>(buffer)};
}

std::optional<mpi::Type> mpiType(at::ScalarType type) {
  switch (type) {
    case at::kInt:
      return mpi::Type::Int32;
    case at::kLong:
      return mpi::Type::Int64;
    case at::kFloat:
      return mpi::Type::Float32;
    case at::kDouble:
      return mpi::Type::Float64;
    default:
      return std::nullopt;
  }
}

mpi::Operator mpiOperator(ReduceType op) {
  switch (op) {
    case ReduceType::PRODUCT:
      return mpi::Operator::Product;
    case ReduceType::MIN:
      return mpi::Operator::Min;
    case ReduceType::MAX:
      return mpi::Operator::Max;
    case ReduceType::BAND:
      return mpi::Operator::And;
    case ReduceType::BOR:
      return mpi::Operator::Or;
    case ReduceType::BXOR:
      return mpi::Operator::Xor;
    default:
      return mpi::Operator::Sum;
  }
}

class PostedToMpi final : public Posted {
 public:
  explicit PostedToMpi(mpi::Request request) : request_(std::move(request)) {}

  bool isDone() override { return request_.isDone(); }
  bool wasCancelled() const override { return request_.wasCancelled(); }
  int sender() const override { return request_.peer(); }

  bool cancel() override {
    request_.cancel();
    return true;
  }

 private:
  mpi::Request request_;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(job::Membership membership)
      : Transport(std::move(membership), job::gpuSupport().answer == mpi::GpuSupport::Yes),
        mayBlock_(job::collectives() != job::Collectives::PointToPoint) {}

  void exchange(const Tensors& sends, const Tensors& receives) override {
    const auto isDefined = [](const at::Tensor& buffer) { return buffer.defined(); };
    for (const Tensors* side : {&sends, &receives}) {
      if (const auto any = std::find_if(side->begin(), side->end(), isDefined);
          any != side->end()) {
        streams::waitBeforeMpi(any->device());
        break;
      }
    }
    std::list<mpi::Request> requests;
    int64_t bytes = 0;
    // Each rank starts with another peer, so that they do not all send to rank 0 first.
    for (int step = 1; step < size(); ++step) {
      if (const int from = (rank() + size() - step) % size(); receives[from].defined()) {
        requests.push_back(communicator().receive(memoryOf(receives[from]), from, ExchangeTag));
        bytes += bytesOf(receives[from]);
      }
    }
    for (int step = 1; step < size(); ++step) {
      if (const int to = (rank() + step) % size(); sends[to].defined()) {
        requests.push_back(communicator().send(memoryOf(sends[to]), to, ExchangeTag));
        bytes += bytesOf(sends[to]);
      }
    }
    if (sends[rank()].defined()) {
      copyBack(receives[rank()], sends[rank()]);
    }
    Wait wait(operation(), bytes);
    for (mpi::Request& request : requests) {
      while (!request.isDone()) {
        pauseFor(wait, request);
      }
    }
  }

  void broadcast(const at::Tensor& buffer, int root) override {
    if (!mayBlock_) {
      return Transport::broadcast(buffer, root);
    }
    inPieces(buffer, [&](char* data, int64_t bytes) {
      communicator().broadcast(data, static_cast<int>(bytes), root);
    });
  }

  void allgather(const at::Tensor& input, const at::Tensor& output) override {
    if (!fitsOneCall(input)) {
      return Transport::allgather(input, output);
    }
    const auto call = enterMpi(input);
    communicator().allgather(input.data_ptr(), output.data_ptr(), static_cast<int>(input.nbytes()));
  }

  void gather(const at::Tensor& input, const at::Tensor& output, int root) override {
    if (!fitsOneCall(input)) {
      return Transport::gather(input, output, root);
    }
    const auto call = enterMpi(input);
    communicator().gather(input.data_ptr(), addressOf(output), static_cast<int>(input.nbytes()),
                          root);
  }

  void scatter(const at::Tensor& input, const at::Tensor& output, int root) override {
    if (!fitsOneCall(output)) {
      return Transport::scatter(input, output, root);
    }
    const auto call = enterMpi(output);
    communicator().scatter(addressOf(input), output.data_ptr(), static_cast<int>(output.nbytes()),
                           root);
  }

  void alltoall(const at::Tensor& input, const at::Tensor& output) override {
    if (!mayBlock_ || bytesOf(input) > kMostBytesAtOnce) {
      return Transport::alltoall(input, output);
    }
    const auto call = enterMpi(input);
    communicator().alltoall(input.data_ptr(), output.data_ptr(),
                            static_cast<int>(bytesOf(input) / size()));
  }

  bool reduces(at::ScalarType type, ReduceType op) const override {
    return mayBlock_ && mpiType(type) && (op != ReduceType::AVG || at::isFloatingType(type));
  }

  void allreduce(const at::Tensor& buffer, ReduceType op) override {
    inPieces(buffer, [&](char* data, int64_t bytes) {
      communicator().allreduce(data, static_cast<int>(bytes / buffer.element_size()),
                               *mpiType(buffer.scalar_type()), mpiOperator(op));
    });
    finishAverage(buffer, op);
  }

  bool reduce(const at::Tensor& buffer, ReduceType op, int root) override {
    if (bytesOf(buffer) > kMostBytesAtOnce) {
      return false;
    }
    // Not in place, which crashes MPICH 4.0 for a root other than 0 (pmodels/mpich#6540).
    const at::Tensor result =
        rank() == root ? scratch(buffer, buffer.numel(), buffer.scalar_type()) : at::Tensor();
    {
      const auto call = enterMpi(buffer);
      communicator().reduce(buffer.data_ptr(), addressOf(result), static_cast<int>(buffer.numel()),
                            *mpiType(buffer.scalar_type()), mpiOperator(op), root);
    }
    if (rank() == root) {
      finishAverage(result, op);
      copyBack(buffer, result);
    }
    return true;
  }

  bool reduceScatter(const at::Tensor& input, const at::Tensor& output, ReduceType op) override {
    if (!fitsOneCall(output)) {
      return false;
    }
    {
      const auto call = enterMpi(input);
      communicator().reduceScatter(input.data_ptr(), output.data_ptr(),
                                   static_cast<int>(output.numel()), *mpiType(input.scalar_type()),
                                   mpiOperator(op));
    }
    finishAverage(output, op);
    return true;
  }

  std::unique_ptr<Posted> send(const at::Tensor& buffer, int peer, int tag) override {
    return std::make_unique<PostedToMpi>(
        communicator().send(memoryOf(buffer), peer, FirstCallerTag + tag));
  }

  std::unique_ptr<Posted> receive(const at::Tensor& buffer, int peer, int tag) override {
    return std::make_unique<PostedToMpi>(
        communicator().receive(memoryOf(buffer), peer, FirstCallerTag + tag));
  }

 private:
  watchdog::BlockingCall enterMpi(const at::Tensor& buffer) const {
    streams::waitBeforeMpi(buffer.device());
    return watchdog::BlockingCall(operation());
  }

  bool fitsOneCall(const at::Tensor& part) const {
    return mayBlock_ && bytesOf(part) * size() <= kMostBytesAtOnce;
  }

  template <typename Call>
  void inPieces(const at::Tensor& buffer, Call callMpi) const {
    const auto call = enterMpi(buffer);
    const int64_t bytes = bytesOf(buffer);
    for (int64_t done = 0; done < bytes; done += kMostBytesAtOnce) {
      callMpi(static_cast<char*>(buffer.data_ptr()) + done,
              std::min(kMostBytesAtOnce, bytes - done));
    }
  }

  void finishAverage(const at::Tensor& sum, ReduceType op) const {
    if (op == ReduceType::AVG) {
      sum.div_(size());
    }
  }

  void pauseFor(Wait& wait, const mpi::Request& request) const {
    try {
      wait.pause();
    } catch (const Failure& failure) {
      throw Failure(text("while waiting for rank ", membership().members.ranks[request.peer()],
                         ", ", failure.what()));
    }
  }

  const bool mayBlock_;
};

}  // namespace

std::shared_ptr<Transport> makeMpiTransport(job::Membership membership) {
  return std::make_shared<MpiTransport>(std::move(membership));
}

}  // namespace torch_mpi
