// A SIMULATED accelerator, registered as PyTorch's PrivateUse1 device. It follows CUDA's rules for
// streams and memory, and makes a program that breaks one of them compute a wrong result.
#pragma once
#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <functional>

namespace simulated {

constexpr auto kType = c10::DeviceType::PrivateUse1;

// streams.cpp

// The work that a stream had been given at some moment.
struct Marker {
  c10::Stream stream;
  uint64_t count;

  bool is_done() const;
  // Cuts short the delays of this work, and of no later work.
  void hurry() const;
  void wait() const;
};

c10::Device current_device();
c10::Stream current_stream(c10::Device device);
Marker mark(c10::Stream stream);
void enqueue(c10::Stream stream, std::function<void()> kernel, bool is_delayed = true);
void wait_on_stream(c10::Stream stream, Marker marker);

// memory.cpp

c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);
// Once freed, the block is not reused until `stream` has done the work that it had by then.
void record_stream(const c10::DataPtr& data, c10::Stream stream);

}  // namespace simulated
