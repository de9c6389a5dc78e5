// The guard's transport: a source's own backend, reached only through c10d::Backend.
//
// It gets only calls that hand its buffers straight to MPI. Its list forms copy on the GPU without
// waiting, so they are built from alltoall_base.

#include <climits>
#include <utility>

#include "errors.hpp"
#include "job/watchdog.hpp"
#include "streams.hpp"
#include "tensors/checks.hpp"
#include "tensors/transport.hpp"

namespace torch_mpi {
namespace {

using SourceWork = c10::intrusive_ptr<c10d::Work>;

// Such a backend narrows counts to `int`.
constexpr int64_t kMostElements = INT_MAX;

// The source's thread drops its tensors last, and one that Python knows would need the GIL.
at::Tensor flatAlias(const at::Tensor& buffer) {
  return buffer.view(-1);
}

// Any dtype can be moved as bytes.
at::Tensor asBytes(const at::Tensor& buffer) {
  if (static_cast<int64_t>(buffer.nbytes()) > kMostElements) {
    throw Failure(text("this source's backend cannot move more than 2 GiB at once. Split the ",
                       "tensor, or build with `build.backend: buildkit`"));
  }
  return flatAlias(buffer).view(at::kByte);
}

class PostedToSource final : public Posted {
 public:
  PostedToSource(SourceWork work, at::Tensor buffer)
      : work_(std::move(work)), buffer_(std::move(buffer)) {}
  PostedToSource(const PostedToSource&) = delete;
  PostedToSource& operator=(const PostedToSource&) = delete;

  ~PostedToSource() override {
    if (!isDone_) {
      // The source ends the process if an unfinished transfer is destroyed.
      new std::pair(std::move(work_), std::move(buffer_));
    }
  }

  bool isDone() override {
    const mpi::Access access;
    isDone_ = work_->isCompleted();
    return isDone_ && work_->wait();
  }

  bool cancel() override { return false; }
  bool wasCancelled() const override { return false; }
  int sender() const override { return work_->sourceRank(); }

 private:
  SourceWork work_;
  at::Tensor buffer_;
  bool isDone_ = false;
};

class SourceTransport final : public Transport {
 public:
  // An MPI that cannot be asked gets GPU memory, as it does without the guard.
  SourceTransport(job::Membership membership, c10::intrusive_ptr<c10d::Backend> source)
      : Transport(std::move(membership), job::gpuSupport().answer != mpi::GpuSupport::No),
        source_(std::move(source)) {}

  bool exchangeBlocks() const override { return true; }

  void exchange(const Tensors& sends, const Tensors& receives) override {
    const at::Tensor input = spaceFor(sends, receives);
    const at::Tensor output = spaceFor(receives, sends);
    std::vector<int64_t> inputSizes = sizesOf(sends);
    std::vector<int64_t> outputSizes = sizesOf(receives);
    const Tensors inputs = input.split_with_sizes(inputSizes);
    for (int peer = 0; peer < size(); ++peer) {
      if (inputSizes[peer] > 0) {
        inputs[peer].copy_(asBytes(sends[peer]));
      }
    }
    at::Tensor from = asBytes(input);
    at::Tensor to = asBytes(output);
    run(from, [&] { return source_->alltoall_base(to, from, outputSizes, inputSizes); });
    const Tensors outputs = output.split_with_sizes(outputSizes);
    for (int peer = 0; peer < size(); ++peer) {
      if (outputSizes[peer] > 0) {
        asBytes(receives[peer]).copy_(outputs[peer]);
      }
    }
  }

  void broadcast(const at::Tensor& buffer, int root) override {
    c10d::BroadcastOptions options;
    options.rootRank = root;
    for (const at::Tensor& piece : flatAlias(buffer).view(at::kByte).split(kMostElements)) {
      Tensors tensors{piece};
      run(piece, [&] { return source_->broadcast(tensors, options); });
    }
  }

  void allgather(const at::Tensor& input, const at::Tensor& output) override {
    if (hasFlatAllgather_) {
      at::Tensor from = asBytes(mayShareMemory(input, output) ? input.clone() : input);
      at::Tensor to = asBytes(output);
      hasFlatAllgather_ = runIfOffered(from, [&] { return source_->_allgather_base(to, from); });
    }
    if (!hasFlatAllgather_) {
      Transport::allgather(input, output);
    }
  }

  void alltoall(const at::Tensor& input, const at::Tensor& output) override {
    at::Tensor from = asBytes(input);
    at::Tensor to = asBytes(output);
    std::vector<int64_t> even;
    run(from, [&] { return source_->alltoall_base(to, from, even, even); });
  }

  void barrier() override {
    run(at::Tensor(), [&] { return source_->barrier(); });
  }

  // The source would leave small integers to the MPI, whose sums of them may saturate.
  bool reduces(at::ScalarType type, ReduceType /*op*/) const override {
    return at::isFloatingType(type) || c10::elementSize(type) >= 4;
  }

  void allreduce(const at::Tensor& buffer, ReduceType op) override {
    c10d::AllreduceOptions options;
    options.reduceOp = op;
    const at::Tensor flat = flatAlias(buffer);
    for (int64_t done = 0; done < flat.numel(); done += kMostElements) {
      const int64_t count = std::min(kMostElements, flat.numel() - done);
      Tensors piece{count == flat.numel() ? flat : flat.narrow(0, done, count)};
      explainingRefusal(flat, op,
                        [&] { run(flat, [&] { return source_->allreduce(piece, options); }); });
    }
  }

  bool reduceScatter(const at::Tensor& input, const at::Tensor& output, ReduceType op) override {
    // What the source may lack is left to the caller, so that FSDP works.
    const bool isCommon = op == ReduceType::SUM && input.scalar_type() == at::kFloat;
    if (!hasFlatReduceScatter_ || !isCommon || input.numel() > kMostElements) {
      return false;
    }
    at::Tensor from = flatAlias(input);
    at::Tensor to = flatAlias(output);
    hasFlatReduceScatter_ =
        runIfOffered(from, [&] { return source_->_reduce_scatter_base(to, from); });
    return hasFlatReduceScatter_;
  }

  std::unique_ptr<Posted> send(const at::Tensor& buffer, int peer, int tag) override {
    Tensors tensors{asBytes(buffer)};
    const mpi::Access access;
    return std::make_unique<PostedToSource>(source_->send(tensors, peer, tag), buffer);
  }

  std::unique_ptr<Posted> receive(const at::Tensor& buffer, int peer, int tag) override {
    Tensors tensors{asBytes(buffer)};
    const mpi::Access access;
    return std::make_unique<PostedToSource>(peer == mpi::kAnyRank
                                                ? source_->recvAnysource(tensors, tag)
                                                : source_->recv(tensors, peer, tag),
                                            buffer);
  }

 private:
  static std::vector<int64_t> sizesOf(const Tensors& buffers) {
    std::vector<int64_t> sizes;
    for (const at::Tensor& buffer : buffers) {
      sizes.push_back(buffer.defined() ? static_cast<int64_t>(buffer.nbytes()) : 0);
    }
    return sizes;
  }

  static at::Tensor spaceFor(const Tensors& buffers, const Tensors& others) {
    c10::Device device(c10::kCPU);
    for (const Tensors* side : {&others, &buffers}) {
      for (const at::Tensor& buffer : *side) {
        device = buffer.defined() ? buffer.device() : device;
      }
    }
    // Never without memory, as MPIs refuse two equal addresses.
    const int64_t bytes = c10::sum_integers(sizesOf(buffers));
    return at::empty({bytes + 1}, at::TensorOptions(at::kByte).device(device)).narrow(0, 0, bytes);
  }

  void run(const at::Tensor& buffer, const std::function<SourceWork()>& issue) {
    const c10::Device device = buffer.defined() ? buffer.device() : c10::kCPU;
    // The fork waits for the current device, whichever the tensor is on.
    const c10::OptionalDeviceGuard current(device.is_cpu() ? std::nullopt : std::optional(device));
    streams::waitBeforeMpi(device);
    const watchdog::BlockingCall call(operation());
    const mpi::Access access;
    const SourceWork work = issue();
    while (work && !work->wait()) {
    }
    streams::waitAfterSourceBackend(device);
  }

  bool runIfOffered(const at::Tensor& buffer, const std::function<SourceWork()>& issue) {
    bool isOffered = true;
    run(buffer, [&]() -> SourceWork {
      try {
        return issue();
      } catch (const c10::Error&) {
        // Thrown before anything was queued, and so on every rank alike.
        isOffered = false;
        return {};
      }
    });
    return isOffered;
  }

  // Such a backend looks dtypes and operators up with std::map::at.
  static void explainingRefusal(const at::Tensor& buffer, ReduceType op, const Task& reduce) {
    try {
      reduce();
    } catch (const std::out_of_range&) {
      throw Refusal(text("The MPI backend does not support ", describe(op), " on dtype ",
                         buffer.scalar_type(), ". This is the source's own backend. ",
                         "buildkit's has it: build with `build.backend: buildkit`."));
    }
  }

  const c10::intrusive_ptr<c10d::Backend> source_;
  bool hasFlatAllgather_ = true;
  bool hasFlatReduceScatter_ = true;
};

}  // namespace

std::shared_ptr<Transport> makeSourceTransport(job::Membership membership,
                                               c10::intrusive_ptr<c10d::Backend> source) {
  return std::make_shared<SourceTransport>(std::move(membership), std::move(source));
}

}  // namespace torch_mpi
