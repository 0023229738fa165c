#include "python/native/operands.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <memory>

#include "tuner/basics/errors.h"
#include "tuner/process/process.h"

namespace tiletune::python {
namespace {

using detail::fail;

std::optional<DType> dtype_of_dlpack(DLDataType type) {
  using enum DType;
  const auto by_width = [&](std::array<DType, 4> choices) -> std::optional<DType> {
    const auto* const found =
        std::ranges::find(choices, type.bits, [](DType dtype) { return 8 * size_of(dtype); });
    return found == choices.end() || type.lanes != 1 ? std::nullopt : std::optional(*found);
  };
  switch (type.code) {
    case kDLFloat: return by_width({float32, float16, float64, float64});
    case kDLBfloat: return bfloat16;
    case kDLInt: return by_width({int64, int32, int16, int8});
    case kDLUInt: return by_width({uint8, uint16, uint32, uint64});
    case kDLFloat8_e4m3fn: return float8_e4m3fn;
    case kDLFloat8_e5m2: return float8_e5m2;
    case kDLBool: return boolean;
    default: return std::nullopt;
  }
}

/// Gives addresses that are far apart, and are never followed.
class ImaginedMemory final : public Allocator {
 public:
  static ImaginedMemory& get() {
    static ImaginedMemory memory;
    return memory;
  }

  void* allocate(std::size_t, int, CUstream_st*) override {
    const std::uintptr_t address = (1 + count_++ % 65536) << 44;
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  void release(void*, std::size_t, int, CUstream_st*) noexcept override {}

 private:
  std::atomic<std::uintptr_t> count_ = 0;
};

}  // namespace

DType parse_dtype(std::string_view op, nb::handle type) {
  if (const auto dtype = Torch::get() == nullptr ? std::nullopt : Torch::get()->dtype_of(type))
    return *dtype;
  const nb::str text(type.is_type() ? nb::getattr(type, "__name__") : type);
  for (int i = 0; i < detail::dtype_count; ++i) {
    if (name_of(static_cast<DType>(i)) == text.c_str()) return static_cast<DType>(i);
  }
  fail("{}: the type {} is not supported", op, text.c_str());
}

void Operands::add_value(const Value& value) {
  if (value_count_ == max_arguments)
    fail("{}: a call has at most {} arguments", op_, max_arguments);
  std::construct_at(&values_[value_count_++], value);
}

bool Operands::add_number(nb::handle object) {
  if (PyFloat_Check(object.ptr())) {
    add_value(PyFloat_AS_DOUBLE(object.ptr()));
  } else if (PyBool_Check(object.ptr())) {
    add_value(object.ptr() == Py_True);
  } else if (!PyLong_Check(object.ptr())) {
    return false;
  } else if (std::int64_t value = 0; nb::try_cast(object, value)) {
    add_value(value);
  } else if (std::uint64_t large = 0; nb::try_cast(object, large)) {
    add_value(large);
  } else {
    fail("{}: an integer does not fit in 64 bits", op_);
  }
  return true;
}

bool Operands::add_tensor(const DLTensor& tensor) {
  const bool emulated =
      detail::Process::get().backend.load(std::memory_order_relaxed) == Backend::emulator;
  const DLDeviceType type = tensor.device.device_type;
  if (emulated ? type != kDLCPU : type != kDLCUDA && type != kDLCUDAManaged) return false;
  if (tensor_count_ > 0 && tensor.device.device_id != device_.device_id) return false;
  device_ = tensor.device;

  const std::optional<DType> dtype = dtype_of_dlpack(tensor.dtype);
  if (!dtype)
    fail(
        "{}: {}", op_,
        tensor.dtype.code == kDLComplex
            ? "complex tensors are not supported"
            : "of the floats of 8 bits or fewer, only float8_e4m3fn and float8_e5m2 are supported");
  check_rank(tensor.ndim);
  const Dims sizes(std::span(tensor.shape, tensor.ndim));
  const Dims strides = tensor.strides != nullptr ? Dims(std::span(tensor.strides, tensor.ndim))
                                                 : TensorView(nullptr, *dtype, sizes).strides();
  add_value(*(tensors_.data() + tensor_count_));
  const TensorView& view = *std::construct_at(
      &tensors_[tensor_count_], static_cast<std::byte*>(tensor.data) + tensor.byte_offset, *dtype,
      sizes, strides, emulated ? 0 : device_.device_id);
  ++tensor_count_;
  return view.data() != nullptr || view.numel() == 0;
}

bool Operands::add_plain(nb::handle object) {
  const Torch* const torch = Torch::get();
  if (torch == nullptr || !torch->is_tensor(object)) return add_number(object);
  DLTensor tensor;
  if (!torch->is_plain(object) || !torch->describe(object, tensor)) return false;
  needs_gradient_ = needs_gradient_ || torch->needs_gradient(object);
  return add_tensor(tensor);
}

void Operands::add_described(nb::handle object) {
  if (!nb::isinstance<nb::tuple>(object)) return add(object);
  using Integers = std::vector<std::int64_t>;
  const auto [dtype, sizes, strides] = nb::cast<std::tuple<nb::object, Integers, Integers>>(object);
  check_rank(sizes.size());
  add_value(*(tensors_.data() + tensor_count_));
  std::construct_at(&tensors_[tensor_count_++], nullptr, parse_dtype(op_, dtype), sizes, strides);
}

void Operands::check_rank(std::size_t rank) const {
  if (rank > max_rank)
    fail("{}: a tensor has {} dimensions, and the limit is {}", op_, rank, max_rank);
}

void Operands::add(nb::handle object) {
  if (add_number(object)) return;
  if (const ImaginedTensor* imagined = nullptr;
      nb::try_cast(object, imagined) && imagined != nullptr) {
    is_imagined_ = true;
    add_described(imagined->described);
    TensorView& view = tensors_[tensor_count_ - 1];
    auto* const memory = static_cast<std::byte*>(ImaginedMemory::get().allocate(0, 0, nullptr));
    view = {memory + imagined->offset_bytes, view.dtype(), view.sizes(), view.strides()};
    return;
  }
  DLTensor tensor;
  if (PyCapsule_IsValid(object.ptr(), "dltensor_versioned") != 0) {
    tensor =
        static_cast<DLManagedTensorVersioned*>(nb::borrow<nb::capsule>(object).data())->dl_tensor;
  } else if (PyCapsule_IsValid(object.ptr(), "dltensor") != 0) {
    tensor = static_cast<DLManagedTensor*>(nb::borrow<nb::capsule>(object).data())->dl_tensor;
  } else if (Torch::get() == nullptr || !Torch::get()->is_tensor(object)) {
    fail("{}: an argument is a {}, and must be a tensor or a number", op_,
         nb::inst_name(object).c_str());
  } else if (!Torch::get()->describe(object, tensor)) {
    fail("{}: a tensor is sparse, quantised or has no memory of its own", op_);
  }
  // CuPy divides a negative stride in bytes as if it were unsigned. This undoes that, and changes
  // no other.
  std::vector<std::int64_t> strides;
  if (tensor.strides != nullptr) {
    const int bytes = std::max(tensor.dtype.bits / 8, 1);
    for (const std::uint64_t stride : std::span(tensor.strides, tensor.ndim))
      strides.push_back(static_cast<std::int64_t>(stride * bytes) / bytes);
    tensor.strides = strides.data();
  }
  if (add_tensor(tensor)) return;
  if (settings().device == Backend::emulator)
    fail("{}: the device is the emulator, which takes only CPU tensors", op_);
  if (tensor.device.device_type == kDLCUDA)
    fail("{}: the tensors are on different GPUs, or one has no memory", op_);
  fail("{}: a tensor is not on a GPU. To run kernels on the CPU, set TILETUNE_DEVICE=emulator",
       op_);
}

nb::object Operands::add_empty(const Dims& sizes, const Dims& strides, DType dtype) {
  nb::object empty = Torch::get()->empty(sizes, strides, dtype, device_);
  DLTensor tensor;
  if (!Torch::get()->describe(empty, tensor) || !add_tensor(tensor))
    fail("{}: PyTorch gave an unusable result tensor", op_);
  return empty;
}

Stream Operands::stream(std::optional<std::uintptr_t> given) {
  Stream stream;
  stream.deterministic = Torch::get() != nullptr && Torch::get()->is_deterministic();
  if (is_imagined_) {
    stream.allocator = &ImaginedMemory::get();
  } else if (given) {
    stream.handle = reinterpret_cast<CUstream_st*>(*given);  // NOLINT(performance-no-int-to-ptr)
  } else {
    stream.handle = Torch::get()->current_stream(device_);
    allocator_.device = device_;
    stream.allocator = &allocator_;
  }
  return stream;
}

}  // namespace tiletune::python
