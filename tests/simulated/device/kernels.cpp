// Every operator of the device: the CPU's kernel, queued on the current stream. A queued kernel
// holds only addresses, as on a GPU, so it does not keep its tensors' memory from being reused.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "addresses.h"
#include "device.h"

namespace simulated {
namespace {

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1), kCpuKeys(c10::DispatchKey::CPU);

// A CPU tensor over the same bytes, which does not own them.
Tensor host_view(const Tensor& tensor) {
  c10::DataPtr data(accessible(tensor.storage().data()), c10::kCPU);
  c10::Storage storage({}, tensor.storage().nbytes(), std::move(data));
  auto view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), kCpuKeys, tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

void enqueue_kernel(c10::Stream stream, std::function<void()> kernel) {
  enqueue(stream, [kernel = std::move(kernel)] {
    c10::InferenceMode no_autograd;
    kernel();
  });
}

// As with CUDA, only a non-blocking copy from or to pinned memory reads or writes the host late.
Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  auto stream = current_stream((from.is_cpu() ? to : from).device());
  auto other = current_stream((to.is_cpu() ? from : to).device());
  const Tensor* host = from.is_cpu() ? &from : to.is_cpu() ? &to : nullptr;
  bool pinned = host && is_pinned(host->storage().data());
  Tensor source = host_view(from.expand(to.sizes()));
  if (from.is_cpu() && !pinned) source = source.clone();

  if (other != stream) wait_on_stream(stream, mark(other));
  enqueue_kernel(stream, [target = host_view(to), source] { target.copy_(source); });
  if (other != stream) wait_on_stream(other, mark(stream));

  if (pinned) record_stream(host->storage().data_ptr(), stream);
  if (host && (!non_blocking || (to.is_cpu() && !pinned))) mark(stream).wait();
  return to;
}

Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
             std::optional<at::Device> device, std::optional<bool>,
             std::optional<at::MemoryFormat> format) {
  c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, device_allocator(), kKeys, c10::dtype_or_default(dtype),
                                   format);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                     std::optional<at::Device> device, std::optional<bool>) {
  c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, device_allocator(), kKeys,
                                           c10::dtype_or_default(dtype));
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  c10::DeviceGuard guard(storage.device());
  auto data = device_allocator()->allocate(bytes);
  if (size_t kept = std::min(bytes, storage.nbytes())) {
    enqueue(current_stream(storage.device()),
            [to = accessible(data.get()), from = accessible(storage.data()), kept] {
              std::memcpy(to, from, kept);
            });
  }
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(bytes);
}

// For operators that change only sizes and strides. The CPU's kernels for them suit any device.
void metadata_only(const OperatorHandle& op, Stack* stack) { op.redispatchBoxed(kCpuKeys, stack); }

void resize(const OperatorHandle& op, Stack* stack) {
  const Tensor& self = stack->end()[-3].toTensor();
  size_t bytes = at::detail::computeStorageNbytesContiguous(
      stack->end()[-2].toDimVector(), self.itemsize(), self.storage_offset());
  if (bytes > self.storage().nbytes()) resize_storage(self.storage(), bytes);
  metadata_only(op, stack);
}

using Convert = std::function<Tensor(const Tensor&)>;

IValue map_tensors(const IValue& value, const Convert& convert) {
  if (value.isTensor()) return value.toTensor().defined() ? convert(value.toTensor()) : value;
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, map_tensors(list.get(i), convert));
  return list;
}

Stack for_cpu(const Stack& arguments, const Convert& convert) {
  Stack result;
  for (const auto& argument : arguments) {
    result.push_back(argument.isDevice() ? IValue(c10::Device(c10::kCPU))
                                         : map_tensors(argument, [&](const Tensor& tensor) {
      if (!tensor.is_cpu()) return convert(tensor);
      return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
    }));
  }
  return result;
}

std::vector<Tensor> tensors_in(const Stack& values) {
  std::vector<Tensor> found;
  for (const auto& value : values)
    map_tensors(value, [&](const Tensor& tensor) { return found.emplace_back(tensor); });
  return found;
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

// Whether the host needs the values, as for `item` and `nonzero`, which wait on a GPU too.
// Random numbers come from the CPU's generator, so they must be drawn in the program's order.
bool is_synchronous(const OperatorHandle& op) {
  for (const auto& result : op.schema().returns())
    if (result.type()->str().find("Tensor") == std::string::npos) return true;
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::nondeterministic_seeded);
}

void run_on_stream(const OperatorHandle& op, Stack* stack) {
  const auto& schema = op.schema();
  Stack arguments = torch::jit::pop(*stack, schema.arguments().size()), results;
  c10::Device device = current_device();
  for (const auto& tensor : tensors_in(arguments))
    if (!tensor.is_cpu()) device = tensor.device();
  auto stream = current_stream(device);

  std::vector<size_t> written;
  bool lacks_shapes = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_written(schema.arguments()[i])) continue;
    written.push_back(i);
    lacks_shapes |= arguments[i].isTensor() && arguments[i].toTensor().numel() == 0;
  }
  bool is_functional = !schema.returns().empty() && !is_written(schema.returns()[0]);
  auto allocate_like = [&](const Tensor& like) {
    return empty_strided(like.sizes(), like.strides(), like.scalar_type(), {}, device, {});
  };

  // The results' shapes come from a trial run on zeros. Meta kernels would need Python's lock.
  bool is_now = is_synchronous(op);
  if (is_now || is_functional || lacks_shapes) {
    if (is_now) mark(stream).wait();
    Stack trial = for_cpu(arguments, [&](const Tensor& tensor) {
      Tensor view = host_view(tensor);
      return is_now && tensor.numel() ? view : view.new_zeros(view.sizes());
    });
    Stack outcome = trial;
    op.callBoxed(outcome);
    auto keep = [&](const Tensor& to, const Tensor& from) {
      if (is_now) mark(stream).wait(), host_view(to).copy_(from);
      return to;
    };
    for (size_t i : written) {
      if (!arguments[i].isTensor() || arguments[i].toTensor().numel()) continue;
      keep(arguments[i].toTensor().resize_(trial[i].toTensor().sizes()), trial[i].toTensor());
    }
    for (const auto& value : is_functional ? outcome : Stack())
      results.push_back(map_tensors(value, [&](const Tensor& t) { return keep(allocate_like(t), t); }));
  }
  if (!is_now) {
    auto targets = tensors_in(for_cpu(results, host_view));
    enqueue_kernel(stream, [op, values = for_cpu(arguments, host_view), targets]() mutable {
      op.callBoxed(values);
      auto computed = tensors_in(values);
      for (size_t i = 0; i < targets.size(); ++i) targets[i].copy_(computed[i]);
    });
  }
  for (size_t i = 0; !is_functional && i < schema.returns().size(); ++i)
    results.push_back(arguments[written[i]]);
  stack->insert(stack->end(), results.begin(), results.end());
}

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

void record_tensor(Tensor& tensor, c10::Stream stream) {
  record_stream(tensor.storage().data_ptr(), stream);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  library.impl("record_stream", record_tensor);
  library.impl("resize_", torch::CppFunction::makeFromBoxedFunction<resize>());
  for (auto* name : {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real",
                     "view_as_complex", "is_set_to", "set_.source_Tensor", "set_.source_Storage",
                     "set_.source_Storage_storage_offset"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<metadata_only>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_stream>());
}

}  // namespace simulated
