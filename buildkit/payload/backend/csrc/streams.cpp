#include "streams.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <unordered_map>

namespace torch_mpi::streams {
namespace {

using c10::impl::VirtualGuardImpl;

c10::Stream currentStream(c10::Device gpu) {
  return VirtualGuardImpl(gpu.type()).getStream(gpu);
}

// One for each thread and GPU, since the allocator reuses memory only within a stream.
c10::Stream ownStream(c10::Device gpu) {
  thread_local std::unordered_map<c10::Device, c10::Stream> streams;
  auto found = streams.find(gpu);
  if (found == streams.end()) {
    const auto stream = VirtualGuardImpl(gpu.type()).getStreamFromGlobalPool(gpu, true);
    found = streams.emplace(gpu, stream).first;
  }
  return found->second;
}

}  // namespace

void waitBeforeMpi(c10::Device device) {
  if (!device.is_cpu()) {
    currentStream(device).synchronize();
  }
}

void waitBeforeTransfer(c10::Device device) {
  if (!device.is_cpu()) {
    currentStream(device).synchronize();
  }
}

void waitAfterSourceBackend(c10::Device device) {
  if (!device.is_cpu()) {
    VirtualGuardImpl(device.type()).synchronizeDevice(device.index());
  }
}

std::shared_ptr<c10::Event> mark(c10::Device device) {
  if (device.is_cpu()) {
    return nullptr;
  }
  auto event = std::make_shared<c10::Event>(device.type());
  event->record(currentStream(device));
  return event;
}

void adopt(c10::Device device) {
  if (!device.is_cpu()) {
    VirtualGuardImpl(device.type()).setDevice(device);
  }
}

SideStream::SideStream(c10::Device device) {
  if (!device.is_cpu()) {
    guard_.reset_stream(ownStream(device));
  }
}

void SideStream::waitForCaller(const c10::Event* mark) {
  if (const auto stream = guard_.current_stream()) {
    mark->block(*stream);
  }
}

void SideStream::finish() {
  if (const auto stream = guard_.current_stream()) {
    stream->synchronize();
  }
}

}  // namespace torch_mpi::streams
