// Streams and events. Each stream is a thread that runs its kernels in order, each after a seeded
// delay. Waiting for work ends its delay, so a correct program is quick however long the delays are.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "addresses.h"
#include "device.h"

namespace simulated {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int kDevices = 2;
constexpr int kPool = 32;            // As in CUDA.
constexpr int kStreams = kPool + 2;  // The default stream, the pool, and the MPI layer's.

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value ? std::atoi(value) : otherwise;
}

class Queue {
 public:
  void push(std::function<void()> kernel, bool is_delayed) {
    std::lock_guard lock(mutex_);
    if (given_++ == 0) std::thread([this] { run(); }).detach();
    auto delay = std::chrono::milliseconds(is_delayed ? delays_(random_) : 0);
    tasks_.push_back({std::move(kernel), Clock::now() + delay});
    changed_.notify_all();
  }

  uint64_t given() const { return given_; }
  uint64_t done() const { return done_; }

  void hurry(uint64_t count) {
    std::lock_guard lock(mutex_);
    if (count > wanted_) wanted_ = count, changed_.notify_all();
  }

  void wait(uint64_t count) {
    hurry(count);
    std::unique_lock lock(mutex_);
    progressed_.wait(lock, [&] { return done_ >= count; });
  }

 private:
  struct Task {
    std::function<void()> kernel;
    Clock::time_point due;
  };

  void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !tasks_.empty(); });
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      changed_.wait_until(lock, task.due, [&] { return wanted_ > done_; });
      lock.unlock();
      std::exchange(task.kernel, nullptr)();  // An error in a kernel ends the process.
      lock.lock();
      if (++done_ <= wanted_) progressed_.notify_all();
    }
  }

  static inline int created_ = 0;
  const int longest_delay_ = setting("SIMULATED_DELAY_MS", 500);
  std::minstd_rand random_{unsigned(setting("SIMULATED_SEED", 1) * 1000 + ++created_)};
  std::uniform_int_distribution<int> delays_{longest_delay_ / 5, longest_delay_};
  std::mutex mutex_;
  std::condition_variable changed_, progressed_;
  std::deque<Task> tasks_;
  std::atomic<uint64_t> given_ = 0, done_ = 0;
  uint64_t wanted_ = 0;
};

Queue* const queues = new Queue[kDevices * kStreams];  // Their threads outlive static objects.
thread_local c10::DeviceIndex device_now = 0;
thread_local c10::StreamId stream_now[kDevices] = {};

Queue& queue_of(c10::Stream stream) {
  return queues[stream.device_index() * kStreams + stream.id()];
}

c10::Stream stream_of(c10::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, device.has_index() ? device : current_device(), id);
}

void synchronize(int device) {
  for (int id = 0; id < kStreams; ++id) mark(stream_of(c10::Device(kType, device), id)).wait();
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override {
    static const int visible = setting("SIMULATED_DEVICES", kDevices);
    return visible;
  }
  c10::Device getDevice() const override { return current_device(); }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() < deviceCount(), "There is no device ", device);
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) device_now = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    auto before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getStream(c10::Device device) const override { return current_stream(device); }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream_of(device, 0); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    static std::atomic<unsigned> taken = 0;
    return stream_of(device, 1 + taken++ % kPool);
  }
  c10::Stream getNewStream(c10::Device device, int) const override {
    return getStreamFromGlobalPool(device, false);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    auto before = std::exchange(stream_now[stream.device_index()], stream.id());
    return stream_of(stream.device(), before);
  }

  // An event is a Marker, or null until it is first recorded.
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex device,
              c10::EventFlag) const override {
    TORCH_CHECK(device == -1 || device == stream.device_index(), "The event has another device");
    destroyEvent(std::exchange(*event, new Marker(mark(stream))), device);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Marker*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event) wait_on_stream(stream, *static_cast<Marker*>(event));
  }
  bool queryEvent(void* event) const override {
    return !event || poll(*static_cast<Marker*>(event));
  }
  bool queryStream(const c10::Stream& stream) const override {
    return poll(mark(stream));
  }
  void synchronizeEvent(void* event) const override {
    if (event) static_cast<Marker*>(event)->wait();
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    mark(stream).wait();
  }
  void synchronizeDevice(c10::DeviceIndex device) const override {
    synchronize(device < 0 ? device_now : device);
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    record_stream(data, stream);
  }

  static bool poll(const Marker& marker) {
    bool was_done = marker.is_done();
    marker.hurry();
    return was_done;
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

// No kernel may run while torch's libraries are unloaded.
const int drains_at_exit = std::atexit([] {
  for (int device = 0; device < kDevices; ++device) synchronize(device);
});

}  // namespace

bool Marker::is_done() const { return queue_of(stream).done() >= count; }
void Marker::hurry() const { queue_of(stream).hurry(count); }
void Marker::wait() const { queue_of(stream).wait(count); }

c10::Device current_device() { return c10::Device(kType, device_now); }

c10::Stream current_stream(c10::Device device) {
  return stream_of(device, stream_now[device.has_index() ? device.index() : device_now]);
}

Marker mark(c10::Stream stream) { return {stream, queue_of(stream).given()}; }

void enqueue(c10::Stream stream, std::function<void()> kernel, bool is_delayed) {
  queue_of(stream).push(std::move(kernel), is_delayed);
}

void wait_on_stream(c10::Stream stream, Marker marker) {
  if (!marker.is_done()) enqueue(stream, [marker] { marker.wait(); });
}

extern "C" int simulated_device_count() { return Guard().deviceCount(); }

extern "C" void simulated_sleep(int64_t microseconds) {
  enqueue(current_stream(current_device()),
          [=] { std::this_thread::sleep_for(std::chrono::microseconds(microseconds)); });
}

// Takes a finished result back, and has a stream that the caller does not know write it again.
extern "C" void simulated_write_late(void* address, size_t bytes) {
  auto* data = static_cast<char*>(accessible(address));
  std::string result(data, bytes);
  std::memset(data, 0, bytes);
  enqueue(stream_of(current_device(), kStreams - 1), [=] { result.copy(data, bytes); });
}

}  // namespace simulated
