// Caching allocators for device memory and pinned host memory. A freed block is overwritten at the
// first moment at which CUDA's allocator would let its next owner write to it.
#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "addresses.h"
#include "device.h"

namespace simulated {
namespace {

constexpr int kGarbage = 0xff;  // NaN in every floating-point type.
constexpr uintptr_t kPinnedStart = DEVICE_START + 2 * DEVICE_BYTES;

void reserve(uintptr_t start, int access) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
  TORCH_CHECK(mmap((void*)start, DEVICE_BYTES, access, flags, -1, 0) == (void*)start,
              "The simulated device's addresses are taken");
}

class CachingAllocator final : public c10::Allocator {
 public:
  explicit CachingAllocator(uintptr_t start) : start_(start) {}

  c10::DataPtr allocate(size_t bytes) override {
    std::optional<c10::Stream> stream;
    if (start_ == DEVICE_START) stream = current_stream(current_device());
    auto device = stream ? stream->device() : c10::Device(c10::kCPU);
    if (bytes == 0) return {nullptr, device};

    std::lock_guard lock(mutex_);
    collect();
    auto* block = new Block{this, nullptr, bytes, stream};
    if (auto& cached = cache_[block->key()]; !cached.empty()) {
      block->address = cached.back();
      cached.pop_back();
    } else {
      TORCH_CHECK_WITH(OutOfMemoryError, used_ + block->size() <= DEVICE_BYTES, "Out of memory");
      block->address = (void*)(start_ + std::exchange(used_, used_ + block->size()));
      std::memset(accessible(block->address), kGarbage, bytes);
    }
    return {block->address, block, release, device};
  }

  void copy_data(void*, const void*, size_t) const override {
    TORCH_CHECK(false, "The simulated device has no copy-on-write tensors");
  }

  static void record(const c10::DataPtr& data, c10::Stream stream) {
    if (auto* block = data.cast_context<Block>(release); block && block->stream != stream) {
      std::lock_guard lock(block->owner->mutex_);
      block->users.push_back(mark(stream));
    }
  }

 private:
  // The size, and the stream's hash. Only the stream that allocated a block gets it again.
  using Key = std::pair<size_t, uint64_t>;

  struct Block {
    CachingAllocator* owner;
    void* address;
    size_t bytes;
    std::optional<c10::Stream> stream;  // None for pinned memory.
    std::vector<Marker> users;

    size_t size() const { return std::bit_ceil(std::max<size_t>(bytes, 512)); }
    Key key() const { return {size(), stream ? stream->hash() : 0}; }
  };

  static void release(void* context) {
    auto* block = static_cast<Block*>(context);
    auto* owner = block->owner;
    std::lock_guard lock(owner->mutex_);
    for (auto& user : block->users) user = mark(user.stream);
    owner->freed_.push_back(block);
    owner->collect();
  }

  void collect() {
    std::erase_if(freed_, [&](Block* block) {
      for (const auto& user : block->users)
        if (!user.is_done()) return false;
      auto overwrite = [to = accessible(block->address), bytes = block->bytes] {
        std::memset(to, kGarbage, bytes);
      };
      if (block->stream && !mark(*block->stream).is_done()) {
        enqueue(*block->stream, overwrite, /*is_delayed=*/false);
      } else {
        overwrite();
      }
      cache_[block->key()].push_back(block->address);
      delete block;
      return true;
    });
  }

  const uintptr_t start_;
  std::mutex mutex_;
  size_t used_ = 0;
  std::vector<Block*> freed_;
  std::map<Key, std::vector<void*>> cache_;
};

const bool is_registered = [] {
  reserve(DEVICE_START, PROT_NONE);
  reserve(DEVICE_START + DEVICE_BYTES, PROT_READ | PROT_WRITE);
  reserve(kPinnedStart, PROT_READ | PROT_WRITE);
  c10::SetAllocator(kType, device_allocator());
  return true;
}();

}  // namespace

c10::Allocator* device_allocator() {
  static auto* allocator = new CachingAllocator(DEVICE_START);
  return allocator;
}

c10::Allocator* pinned_allocator() {
  static auto* allocator = new CachingAllocator(kPinnedStart);
  return allocator;
}

bool is_pinned(const void* address) { return (uintptr_t)address - kPinnedStart < DEVICE_BYTES; }

void record_stream(const c10::DataPtr& data, c10::Stream stream) {
  CachingAllocator::record(data, stream);
}

}  // namespace simulated
