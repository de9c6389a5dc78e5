// MPI's communicators and requests, on plain memory.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace torch_mpi::mpi {

// Smaller types are left out because MPIs disagree about them: Open MPI's sums of 8- and 16-bit
// integers saturate, and few have 16-bit floats.
enum class Type { Int32, Int64, Float32, Float64 };
enum class Operator { Sum, Product, Min, Max, And, Or, Xor };

constexpr int kAnyRank = -1;

struct Memory {
  void* data;
  int64_t bytes;
  // Keeps the memory alive while MPI may touch it.
  std::shared_ptr<void> owner;
};

// A send, receive or barrier in progress. Destroying an unfinished one leaks its memory, since MPI
// may still use it.
class Request {
 public:
  Request(Request&& other) noexcept;
  Request& operator=(Request&&) = delete;
  ~Request();

  // Throws if a receive got fewer or more bytes than it has room for.
  bool isDone();
  // Withdraws a receive, unless its message has begun to arrive. `isDone` says when it has ended.
  void cancel();
  bool wasCancelled() const { return wasCancelled_; }
  int peer() const { return peer_; }

 private:
  friend class Communicator;
  Request(Memory memory, int peer, bool isReceive);

  Memory memory_;
  int peer_;
  bool isReceive_;
  bool isPending_ = false;
  bool wasCancelled_ = false;
  alignas(void*) unsigned char handle_[sizeof(void*)] = {};
};

struct Message {
  int sender;
  std::string content;
};

// Collectives block, because Open MPI takes no GPU memory in the non-blocking ones.
class Communicator {
 public:
  // A copy of MPI_COMM_WORLD, so that our messages never match those of mpi4py or the program.
  static std::unique_ptr<Communicator> duplicateWorld();
  // Only the members call this. `tag` must not be in use on this communicator.
  std::unique_ptr<Communicator> subset(const std::vector<int>& ranks, int tag);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  static int largestTag();

  void allreduce(void* data, int count, Type type, Operator op);
  void reduce(const void* input, void* output, int count, Type type, Operator op, int root);
  void reduceScatter(const void* input, void* output, int countEach, Type type, Operator op);
  void broadcast(void* data, int bytes, int root);
  // `input` may be this rank's part of `output`.
  void allgather(const void* input, void* output, int bytesEach);
  void gather(const void* input, void* output, int bytesEach, int root);
  void scatter(const void* input, void* output, int bytesEach, int root);
  void alltoall(const void* input, void* output, int bytesEach);

  Request send(Memory memory, int peer, int tag);
  Request send(std::string content, int peer, int tag);
  Request receive(Memory memory, int peer, int tag);
  Request startBarrier();
  // A message of any length from any rank, if one has arrived.
  std::optional<Message> take(int tag);

 private:
  Communicator() = default;
  void setUp();

  alignas(void*) unsigned char handle_[sizeof(void*)] = {};
  int rank_ = -1;
  int size_ = 0;
};

}  // namespace torch_mpi::mpi
