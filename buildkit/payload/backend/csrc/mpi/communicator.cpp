#include "mpi/communicator.hpp"

#include <array>
#include <climits>
#include <cstring>
#include <utility>

#include "mpi/check.hpp"
#include "mpi/library.hpp"

namespace torch_mpi::mpi {
namespace {

static_assert(sizeof(MPI_Comm) <= sizeof(void*) && sizeof(MPI_Request) <= sizeof(void*));

MPI_Comm& asComm(unsigned char* handle) {
  return *reinterpret_cast<MPI_Comm*>(handle);
}

MPI_Request* asRequest(unsigned char* handle) {
  return reinterpret_cast<MPI_Request*>(handle);
}

MPI_Datatype translate(Type type) {
  return std::array<MPI_Datatype, 4>{MPI_INT, MPI_LONG, MPI_FLOAT, MPI_DOUBLE}.at(
      static_cast<size_t>(type));
}

MPI_Op translate(Operator op) {
  return std::array<MPI_Op, 7>{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR}.at(
      static_cast<size_t>(op));
}

// A count and a datatype for any number of bytes. Counts are `int` before MPI 4.
struct ByteCount {
  explicit ByteCount(int64_t bytes) {
    if (bytes <= INT_MAX) {
      count = static_cast<int>(bytes);
      return;
    }
    constexpr int kBlock = 1 << 30;
    std::array<MPI_Datatype, 2> types{MPI_DATATYPE_NULL, MPI_BYTE};
    check(MPI_Type_contiguous(kBlock, MPI_BYTE, types.data()));
    const std::array<int, 2> lengths{int(bytes / kBlock), int(bytes % kBlock)};
    const std::array<MPI_Aint, 2> offsets{0, bytes - bytes % kBlock};
    check(MPI_Type_create_struct(2, lengths.data(), offsets.data(), types.data(), &type));
    check(MPI_Type_commit(&type));
    check(MPI_Type_free(types.data()));
  }

  ~ByteCount() {
    if (type != MPI_BYTE) {
      MPI_Type_free(&type);
    }
  }

  ByteCount(const ByteCount&) = delete;
  ByteCount& operator=(const ByteCount&) = delete;

  int count = 1;
  MPI_Datatype type = MPI_BYTE;
};

}  // namespace

Request::Request(Memory memory, int peer, bool isReceive)
    : memory_(std::move(memory)), peer_(peer), isReceive_(isReceive) {}

Request::Request(Request&& other) noexcept
    : memory_(std::move(other.memory_)),
      peer_(other.peer_),
      isReceive_(other.isReceive_),
      isPending_(std::exchange(other.isPending_, false)),
      wasCancelled_(other.wasCancelled_) {
  std::memcpy(handle_, other.handle_, sizeof handle_);
}

Request::~Request() {
  if (!isPending_) {
    return;
  }
  new std::shared_ptr<void>(std::move(memory_.owner));
  try {
    cancel();
    const Access access;
    MPI_Request_free(asRequest(handle_));
  } catch (const Failure&) {
    // MPI has ended, and the request with it.
  }
}

bool Request::isDone() {
  if (!isPending_) {
    return true;
  }
  const Access access;
  int done = 0;
  MPI_Status status{};
  const int outcome = MPI_Test(asRequest(handle_), &done, &status);
  isPending_ = *asRequest(handle_) != MPI_REQUEST_NULL;
  check(outcome);
  if (done == 0 || !isReceive_) {
    return done != 0;
  }
  int cancelled = 0;
  check(MPI_Test_cancelled(&status, &cancelled));
  wasCancelled_ = cancelled != 0;
  if (wasCancelled_) {
    return true;
  }
  peer_ = status.MPI_SOURCE;
  MPI_Count bytes = 0;
  check(MPI_Get_elements_x(&status, MPI_BYTE, &bytes));
  if (bytes != memory_.bytes) {
    throw Failure(text("rank ", peer_, " of the group sent ", bytes,
                       " bytes where this one expected ", memory_.bytes,
                       ". Give them equal sizes and dtypes"));
  }
  return true;
}

void Request::cancel() {
  if (isPending_ && isReceive_) {
    const Access access;
    check(MPI_Cancel(asRequest(handle_)));
  }
}

std::unique_ptr<Communicator> Communicator::duplicateWorld() {
  std::unique_ptr<Communicator> copy(new Communicator());
  const Access access;
  check(MPI_Comm_dup(MPI_COMM_WORLD, &asComm(copy->handle_)));
  copy->setUp();
  return copy;
}

std::unique_ptr<Communicator> Communicator::subset(const std::vector<int>& ranks, int tag) {
  std::unique_ptr<Communicator> part(new Communicator());
  const Access access;
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group members = MPI_GROUP_NULL;
  check(MPI_Comm_group(asComm(handle_), &all));
  check(MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &members));
  check(MPI_Comm_create_group(asComm(handle_), members, tag, &asComm(part->handle_)));
  check(MPI_Group_free(&members));
  check(MPI_Group_free(&all));
  part->setUp();
  return part;
}

void Communicator::setUp() {
  check(MPI_Comm_set_errhandler(asComm(handle_), MPI_ERRORS_RETURN));
  check(MPI_Comm_rank(asComm(handle_), &rank_));
  check(MPI_Comm_size(asComm(handle_), &size_));
}

Communicator::~Communicator() {
  try {
    const Access access;
    if (size_ > 0) {
      MPI_Comm_free(&asComm(handle_));
    }
  } catch (const Failure&) {
    // MPI has ended, and the communicator with it.
  }
}

int Communicator::largestTag() {
  static const int largest = [] {
    const Access access;
    int* value = nullptr;
    int found = 0;
    check(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&value), &found));
    return found != 0 ? *value : 32767;
  }();
  return largest;
}

void Communicator::allreduce(void* data, int count, Type type, Operator op) {
  const Access access;
  check(MPI_Allreduce(MPI_IN_PLACE, data, count, translate(type), translate(op), asComm(handle_)));
}

void Communicator::reduce(const void* input, void* output, int count, Type type, Operator op,
                          int root) {
  const Access access;
  check(MPI_Reduce(input, output, count, translate(type), translate(op), root, asComm(handle_)));
}

void Communicator::reduceScatter(const void* input, void* output, int countEach, Type type,
                                 Operator op) {
  // Open MPI takes GPU memory in this form, and not in MPI_Reduce_scatter.
  const Access access;
  check(MPI_Reduce_scatter_block(input, output, countEach, translate(type), translate(op),
                                 asComm(handle_)));
}

void Communicator::broadcast(void* data, int bytes, int root) {
  const Access access;
  check(MPI_Bcast(data, bytes, MPI_BYTE, root, asComm(handle_)));
}

void Communicator::allgather(const void* input, void* output, int bytesEach) {
  const bool isInPlace = input == static_cast<char*>(output) + int64_t{rank_} * bytesEach;
  const Access access;
  check(MPI_Allgather(isInPlace ? MPI_IN_PLACE : input, bytesEach, MPI_BYTE, output, bytesEach,
                      MPI_BYTE, asComm(handle_)));
}

void Communicator::gather(const void* input, void* output, int bytesEach, int root) {
  const Access access;
  check(MPI_Gather(input, bytesEach, MPI_BYTE, output, bytesEach, MPI_BYTE, root, asComm(handle_)));
}

void Communicator::scatter(const void* input, void* output, int bytesEach, int root) {
  const Access access;
  check(
      MPI_Scatter(input, bytesEach, MPI_BYTE, output, bytesEach, MPI_BYTE, root, asComm(handle_)));
}

void Communicator::alltoall(const void* input, void* output, int bytesEach) {
  const Access access;
  check(MPI_Alltoall(input, bytesEach, MPI_BYTE, output, bytesEach, MPI_BYTE, asComm(handle_)));
}

Request Communicator::send(Memory memory, int peer, int tag) {
  Request request(std::move(memory), peer, false);
  const Access access;
  const ByteCount size(request.memory_.bytes);
  check(MPI_Isend(request.memory_.data, size.count, size.type, peer, tag, asComm(handle_),
                  asRequest(request.handle_)));
  request.isPending_ = true;
  return request;
}

Request Communicator::send(std::string content, int peer, int tag) {
  const auto kept = std::make_shared<std::string>(std::move(content));
  return send({kept->data(), static_cast<int64_t>(kept->size()), kept}, peer, tag);
}

Request Communicator::receive(Memory memory, int peer, int tag) {
  Request request(std::move(memory), peer, true);
  const Access access;
  const ByteCount size(request.memory_.bytes);
  check(MPI_Irecv(request.memory_.data, size.count, size.type,
                  peer == kAnyRank ? MPI_ANY_SOURCE : peer, tag, asComm(handle_),
                  asRequest(request.handle_)));
  request.isPending_ = true;
  return request;
}

Request Communicator::startBarrier() {
  Request request({}, kAnyRank, false);
  const Access access;
  check(MPI_Ibarrier(asComm(handle_), asRequest(request.handle_)));
  request.isPending_ = true;
  return request;
}

std::optional<Message> Communicator::take(int tag) {
  const Access access;
  int found = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status{};
  check(MPI_Improbe(MPI_ANY_SOURCE, tag, asComm(handle_), &found, &message, &status));
  if (found == 0) {
    return std::nullopt;
  }
  int bytes = 0;
  check(MPI_Get_count(&status, MPI_BYTE, &bytes));
  Message taken{status.MPI_SOURCE, std::string(bytes, '\0')};
  check(MPI_Mrecv(taken.content.data(), bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE));
  return taken;
}

}  // namespace torch_mpi::mpi
