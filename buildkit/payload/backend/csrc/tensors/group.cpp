// c10d::Backend's methods: each checks its arguments, and queues one of `collectives`.

#include "tensors/group.hpp"

#include <type_traits>
#include <utility>

#include "job/departures.hpp"
#include "tensors/checks.hpp"
#include "tensors/collectives.hpp"
#include "tensors/queue.hpp"
#include "tensors/transfer.hpp"

namespace torch_mpi {
namespace {

using c10d::OpType;
using std::chrono::milliseconds;
using Handle = c10::intrusive_ptr<c10d::Work>;
using Lists = std::vector<Tensors>;

// A program that sets a shorter timeout may mean to catch it, and a thread inside MPI cannot raise.
constexpr milliseconds kShortTimeout = std::chrono::minutes(5);

bool isShort(milliseconds timeout) {
  return milliseconds(0) < timeout && timeout < kShortTimeout;
}

// From 2.8, torch tells a backend whether the caller will block, and then needs no handle.
template <typename Options, typename = void>
constexpr bool kSaysIfAsync = false;
template <typename Options>
constexpr bool kSaysIfAsync<Options, std::void_t<decltype(Options::asyncOp)>> = true;

template <typename Options>
bool callerBlocks(const Options& options) {
  if constexpr (kSaysIfAsync<c10d::AllreduceOptions> && kSaysIfAsync<Options>) {
    return !options.asyncOp;
  }
  return false;
}

Tensors flatten(const Lists& lists) {
  Tensors all;
  for (const Tensors& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

// Methods that only some versions of torch have are not marked `override`. torch 2.14 renames
// several to `*_single`, and forwards those to the names here.
class Group final : public c10d::Backend {
 public:
  Group(std::shared_ptr<Transport> transport, std::shared_ptr<Queue> queue, milliseconds timeout)
      : Backend(transport->rank(), transport->size()),
        members_(std::make_shared<Members>(transport->membership().members)),
        issued_(departures::counterOf(*members_)),
        queue_(std::move(queue)),
        timeout_(timeout),
        transport_(std::move(transport)) {
    init();
  }

  const std::string getBackendName() const override { return "mpi"; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return issued_; }
  void setTimeout(milliseconds timeout) { timeout_ = timeout; }

  // What has been issued still finishes, and the communicator is freed after it.
  void shutdown() {
    std::shared_ptr<Transport> last;
    const std::lock_guard lock(mutex_);
    last.swap(transport_);
  }

  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const CallName call{"mpi:broadcast", OpType::BROADCAST};
    const at::Tensor& tensor = check(call).only(tensors);
    const int root = check(call).rank(options.rootRank, "root");
    const auto run = [root](Transport& transport, const Tensors& in, const Tensors& /*out*/) {
      collectives::broadcast(transport, in[0], root);
    };
    // The root only reads its tensor, which may therefore be an expanded one.
    const c10::Device device = check(call).tensors(tensors, rank_ == root ? Tensors() : tensors);
    return enqueue({call, tensors, tensors, run, tensor, root}, device, options);
  }

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const CallName call{"mpi:all_reduce", OpType::ALLREDUCE};
    const at::Tensor& tensor = check(call).only(tensors);
    if (tensor.is_sparse()) {
      return allreduce_sparse(tensors, options);
    }
    check(call).reduction(tensor, options.reduceOp);
    const auto run = [op = options.reduceOp](Transport& transport, const Tensors& in,
                                             const Tensors&) {
      collectives::allreduce(transport, in[0], op);
    };
    return submit({call, tensors, tensors, run, tensor, -1, options.reduceOp}, options);
  }

  Handle allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const CallName call{"mpi:sparse_all_reduce", OpType::_ALLREDUCE_SPARSE};
    const at::Tensor& tensor = check(call).only(tensors);
    check(call).require(tensor.is_sparse() && options.reduceOp.op_ == ReduceType::SUM,
                        "it takes only ReduceOp.SUM of a sparse COO tensor");
    const auto run = [](Transport& transport, const Tensors& in, const Tensors& /*out*/) {
      collectives::allreduceSparse(transport, in[0]);
    };
    return enqueue({call, tensors, tensors, run}, tensor.device(), options);
  }

  Handle allreduce_coalesced(Tensors& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override {
    const CallName call{"mpi:all_reduce_coalesced", OpType::ALLREDUCE_COALESCED};
    check(call).require(!tensors.empty(), "the list is empty");
    for (const at::Tensor& tensor : tensors) {
      check(call).reduction(tensor, options.reduceOp);
    }
    const auto run = [op = options.reduceOp](Transport& transport, const Tensors& in,
                                             const Tensors&) {
      collectives::allreduce(transport, in, op);
    };
    return submit({call, tensors, tensors, run, tensors[0], -1, options.reduceOp}, options);
  }

  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    const CallName call{"mpi:reduce", OpType::REDUCE};
    const at::Tensor& tensor = check(call).only(tensors);
    const int root = check(call).rank(options.rootRank, "root");
    check(call).reduction(tensor, options.reduceOp);
    const auto run = [op = options.reduceOp, root](Transport& transport, const Tensors& in,
                                                   const Tensors& /*out*/) {
      collectives::reduce(transport, in[0], op, root);
    };
    return submit({call, tensors, tensors, run, tensor, root, options.reduceOp}, options);
  }

  Handle allgather(Lists& outputs, Tensors& inputs,
                   const c10d::AllgatherOptions& options) override {
    const CallName call{"mpi:all_gather", OpType::ALLGATHER};
    const at::Tensor& input = check(call).only(inputs);
    const Tensors& parts = check(call).only(outputs);
    checkParts(call, parts, input);
    const auto run = [](Transport& transport, const Tensors& in, const Tensors& out) {
      collectives::allgather(transport, in[0], out);
    };
    return submit({call, inputs, parts, run, parts[0]}, options);
  }

  // Here each rank has a list of outputs, one for each input.
  Handle allgather_coalesced(Lists& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override {
    const CallName call{"mpi:all_gather_coalesced", OpType::ALLGATHER_COALESCED};
    Lists partsOfInput(inputs.size());
    for (const Tensors& list : outputs) {
      checkPairs(call, inputs, list);
      for (size_t index = 0; index < list.size(); ++index) {
        partsOfInput[index].push_back(list[index]);
      }
    }
    for (size_t index = 0; index < inputs.size(); ++index) {
      checkParts(call, partsOfInput[index], inputs[index]);
    }
    const auto run = [partsOfInput](Transport& transport, const Tensors& in, const Tensors&) {
      for (size_t index = 0; index < in.size(); ++index) {
        collectives::allgather(transport, in[index], partsOfInput[index]);
      }
    };
    return submit({call, inputs, flatten(outputs), run}, options);
  }

  Handle _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override {
    return allgatherWholes({"mpi:all_gather", OpType::_ALLGATHER_BASE}, {output}, {input}, options);
  }

  Handle allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override {
    return allgatherWholes({"mpi:all_gather_coalesced", OpType::COALESCED}, outputs, inputs,
                           options);
  }

  Handle gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    const CallName call{"mpi:gather", OpType::GATHER};
    const at::Tensor& input = check(call).only(inputs);
    const int root = check(call).rank(options.rootRank, "root");
    const auto run = [root](Transport& transport, const Tensors& in, const Tensors& out) {
      collectives::gather(transport, in[0], out, root);
    };
    return submit({call, inputs, partsOnRoot(call, outputs, input, root), run, input, root},
                  options);
  }

  Handle gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) {
    const CallName call{"mpi:gather", OpType::GATHER};
    const int root = check(call).rank(options.rootRank, "root");
    if (rank_ == root) {
      check(call).wholeAndShard(output, input);
    }
    const auto run = [root](Transport& transport, const Tensors& in, const Tensors& out) {
      collectives::gather(transport, in[0], out[0], root);
    };
    return submit({call, {input}, {output}, run, input, root}, options);
  }

  Handle scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    const CallName call{"mpi:scatter", OpType::SCATTER};
    const at::Tensor& output = check(call).only(outputs);
    const int root = check(call).rank(options.rootRank, "root");
    const auto run = [root](Transport& transport, const Tensors& in, const Tensors& out) {
      collectives::scatter(transport, in, out[0], root);
    };
    return submit({call, partsOnRoot(call, inputs, output, root), outputs, run, output, root},
                  options);
  }

  Handle reduce_scatter(Tensors& outputs, Lists& inputs,
                        const c10d::ReduceScatterOptions& options) override {
    const CallName call{"mpi:reduce_scatter", OpType::REDUCE_SCATTER};
    const at::Tensor& output = check(call).only(outputs);
    const Tensors& parts = check(call).only(inputs);
    checkParts(call, parts, output);
    check(call).reduction(output, options.reduceOp);
    const auto run = [op = options.reduceOp](Transport& transport, const Tensors& in,
                                             const Tensors& out) {
      collectives::reduceScatter(transport, in, out[0], op);
    };
    return submit({call, parts, outputs, run, parts[0], -1, options.reduceOp}, options);
  }

  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    const CallName call{"mpi:reduce_scatter", OpType::_REDUCE_SCATTER_BASE};
    return reduceScatterWholes(call, {output}, {input}, options);
  }

  Handle reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override {
    const CallName call{"mpi:reduce_scatter_coalesced", OpType::COALESCED};
    return reduceScatterWholes(call, outputs, inputs, options);
  }

  Handle alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& outputSizes,
                       std::vector<int64_t>& inputSizes,
                       const c10d::AllToAllOptions& options) override {
    const CallName call{"mpi:all_to_all", OpType::ALLTOALL_BASE};
    if (outputSizes.empty() && inputSizes.empty()) {
      check(call).sameCount(input, output);
      check(call).require(input.dim() > 0 && input.size(0) % size_ == 0, "the rows of shape ",
                          input.sizes(), " do not divide among ", size_,
                          " ranks. Give split sizes");
      const auto run = [](Transport& transport, const Tensors& in, const Tensors& out) {
        collectives::alltoall(transport, in[0], out[0]);
      };
      return submit({call, {input}, {output}, run, input}, options);
    }
    const at::AutoDispatchBelowADInplaceOrView noAutograd;
    const Tensors sends = check(call).split(input, inputSizes);
    const Tensors receives = check(call).split(output, outputSizes);
    check(call).sameCount(sends[rank_], receives[rank_]);
    const auto run = [sends, receives](Transport& transport, const Tensors&, const Tensors&) {
      collectives::alltoall(transport, sends, receives);
    };
    return submit({call, {input}, {output}, run}, options);
  }

  Handle alltoall(Tensors& outputs, Tensors& inputs,
                  const c10d::AllToAllOptions& options) override {
    const CallName call{"mpi:all_to_all", OpType::ALLTOALL};
    check(call).onePerRank(inputs);
    check(call).sameType(inputs[0], inputs);
    checkParts(call, outputs, inputs[rank_]);
    const auto run = [](Transport& transport, const Tensors& in, const Tensors& out) {
      collectives::alltoall(transport, in, out);
    };
    return submit({call, inputs, outputs, run}, options);
  }

  Handle barrier(const c10d::BarrierOptions& options) override {
    const auto run = [](Transport& transport, const Tensors&, const Tensors&) {
      transport.barrier();
    };
    return submit({{"mpi:barrier", OpType::BARRIER}, {}, {}, run}, options);
  }

  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*waitAllRanks*/) override {
    const auto run = [](Transport& transport, const Tensors&, const Tensors&) {
      collectives::monitoredBarrier(transport);
    };
    if (const Handle work =
            submit({{"mpi:monitored_barrier", OpType::UNKNOWN}, {}, {}, run}, options)) {
      work->wait();
    }
  }

  Handle send(Tensors& tensors, int peer, int tag) override {
    const CallName call{"mpi:send", OpType::SEND};
    check(call).tensors(tensors, {});
    return transfer(call, Operation::Send, tensors, check(call).rank(peer, "destination"), tag);
  }

  Handle recv(Tensors& tensors, int peer, int tag) override {
    const CallName call{"mpi:recv", OpType::RECV};
    check(call).tensors({}, tensors);
    return transfer(call, Operation::Receive, tensors, check(call).rank(peer, "source"), tag);
  }

  Handle recvAnysource(Tensors& tensors, int tag) override {
    const CallName call{"mpi:recv", OpType::RECVANYSOURCE};
    check(call).tensors({}, tensors);
    return transfer(call, Operation::Receive, tensors, mpi::kAnyRank, tag);
  }

 private:
  Checks check(const CallName& call) const { return {call.name(), size_}; }

  // The parts may differ in size, but this rank's must fit its own tensor.
  void checkParts(const CallName& call, const Tensors& parts, const at::Tensor& own) const {
    check(call).onePerRank(parts);
    check(call).sameType(own, parts);
    check(call).sameCount(own, parts[rank_]);
  }

  void checkPairs(const CallName& call, const Tensors& inputs, const Tensors& outputs) const {
    check(call).require(!inputs.empty() && inputs.size() == outputs.size(), "it got ",
                        inputs.size(), " inputs for ", outputs.size(), " outputs");
  }

  Tensors partsOnRoot(const CallName& call, const Lists& lists, const at::Tensor& own,
                      int root) const {
    if (rank_ != root) {
      check(call).require(flatten(lists).empty(), "only the root may give a list of tensors");
      return {};
    }
    const Tensors& parts = check(call).only(lists);
    check(call).onePerRank(parts);
    check(call).sameCount(own, parts);
    return parts;
  }

  Handle allgatherWholes(const CallName& call, const Tensors& outputs, const Tensors& inputs,
                         const c10d::AllgatherOptions& options) {
    checkPairs(call, inputs, outputs);
    for (size_t index = 0; index < inputs.size(); ++index) {
      check(call).wholeAndShard(outputs[index], inputs[index]);
    }
    const auto run = [](Transport& transport, const Tensors& in, const Tensors& out) {
      for (size_t index = 0; index < in.size(); ++index) {
        collectives::allgather(transport, in[index], out[index]);
      }
    };
    return submit({call, inputs, outputs, run, inputs[0]}, options);
  }

  Handle reduceScatterWholes(const CallName& call, const Tensors& outputs, const Tensors& inputs,
                             const c10d::ReduceScatterOptions& options) {
    checkPairs(call, inputs, outputs);
    for (size_t index = 0; index < inputs.size(); ++index) {
      check(call).wholeAndShard(inputs[index], outputs[index]);
      check(call).reduction(inputs[index], options.reduceOp);
    }
    const auto run = [op = options.reduceOp](Transport& transport, const Tensors& in,
                                             const Tensors& out) {
      for (size_t index = 0; index < in.size(); ++index) {
        collectives::reduceScatter(transport, in[index], out[index], op);
      }
    };
    return submit({call, inputs, outputs, run, inputs[0], -1, options.reduceOp}, options);
  }

  std::shared_ptr<Transport> transport(const CallName& call) {
    const std::lock_guard lock(mutex_);
    check(call).require(transport_ != nullptr, "its group has been destroyed");
    return transport_;
  }

  template <typename Options>
  Handle submit(Collective&& collective, const Options& options) {
    const c10::Device device =
        check(collective.call).tensors(collective.inputs, collective.outputs);
    return enqueue(std::move(collective), device, options);
  }

  template <typename Options>
  Handle enqueue(Collective&& collective, c10::Device device, const Options& options) {
    const milliseconds timeout = options.timeout.count() < 0 ? timeout_.load() : options.timeout;
    Channel channel{transport(collective.call), members_, &issued_};
    // If this caller could not be told of its timeout, another thread enters MPI for it.
    const bool canRaise = channel.transport->membership().arrivesAlways || !isShort(timeout);
    return queue_->submit(std::move(channel), std::move(collective), device, timeout,
                          callerBlocks(options) && canRaise);
  }

  Handle transfer(const CallName& call, Operation::Kind kind, const Tensors& tensors, int peer,
                  int tag) {
    std::shared_ptr<Transport> carrier = transport(call);
    const int largest = mpi::Communicator::largestTag() - FirstCallerTag;
    check(call).require(0 <= tag && tag <= largest, "the tag is ", tag,
                        ", but this MPI's are 0 to ", largest);
    const Operation operation{members_.get(), call.name(), ++transfers_, timeout_, kind, peer};
    return postTransfer(std::move(carrier), call, operation, members_, check(call).only(tensors),
                        tag);
  }

  const std::shared_ptr<const Members> members_;
  std::atomic<uint64_t>& issued_;
  std::atomic<uint64_t> transfers_{0};
  const std::shared_ptr<Queue> queue_;
  std::atomic<milliseconds> timeout_;
  std::mutex mutex_;
  std::shared_ptr<Transport> transport_;
};

// A source's backend makes one MPI call at a time, so all its groups must keep the callers' order.
struct SourceQueue {
  const std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> makeGroup(const std::string& name, const std::vector<int>& ranks,
                                            milliseconds timeout,
                                            c10::intrusive_ptr<c10d::Backend> source) {
  const bool isDebugging = c10d::debug_level() == c10d::DebugLevel::Detail;
  // While a source's backend waits inside MPI, no other thread may enter. This rank could then
  // neither serve the store nor hear that a rank has exited, so it waits for the others first.
  job::Membership membership =
      job::joinGroup(name, ranks, timeout, source || isDebugging || isShort(timeout));
  if (source) {
    return c10::make_intrusive<Group>(makeSourceTransport(std::move(membership), std::move(source)),
                                      instance<SourceQueue>().queue, timeout);
  }
  return c10::make_intrusive<Group>(makeMpiTransport(std::move(membership)),
                                    std::make_shared<Queue>(), timeout);
}

}  // namespace torch_mpi
