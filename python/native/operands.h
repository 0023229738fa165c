#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "python/native/torch.h"
#include "tiletune/fused.h"

namespace tiletune::python {

/// A tensor with no memory, for a call that launches nothing.
struct ImaginedTensor {
  /// Its type, sizes and strides.
  nb::tuple described;
  std::int64_t offset_bytes;
};

/// The tensors and numbers of one call from Python, and the stream that they imply.
class Operands {
 public:
  explicit Operands(std::string_view op) : op_(op) {}

  /// Adds a number or a plain PyTorch tensor. Returns false for anything else, which the Python
  /// code must then take over.
  bool add_plain(nb::handle object);
  /// Also takes other PyTorch tensors, DLPack capsules and imagined tensors, and throws for
  /// anything else.
  void add(nb::handle object);
  /// Adds a number, or a tensor of no memory from the tuple of its type, sizes and strides.
  void add_described(nb::handle object);

  /// Whether the call as a whole can go on without the Python code.
  bool is_plain() const { return tensor_count_ > 0 && Torch::get()->is_plain_mode(); }
  /// Whether one of the plain tensors needs a gradient.
  bool needs_gradient() const { return needs_gradient_; }
  /// The tensor that was added last, or null if that was a number.
  const TensorView* last() const { return values().back().tensor(); }

  /// Adds a new PyTorch tensor, and returns it.
  nb::object add_empty(const Dims& sizes, const Dims& strides, DType dtype);

  std::span<const Value> values() const { return {values_.data(), value_count_}; }
  std::span<const TensorView> tensors() const { return {tensors_.data(), tensor_count_}; }

  DLDevice device() const { return device_; }
  /// PyTorch's current one, unless given.
  Stream stream(std::optional<std::uintptr_t> given = std::nullopt);

 private:
  bool add_number(nb::handle object);
  /// False if it is not on the same device as the others.
  bool add_tensor(const DLTensor& tensor);
  void check_rank(std::size_t rank) const;
  void add_value(const Value& value);

  std::string_view op_;
  DLDevice device_{kDLCPU, 0};
  TorchAllocator allocator_;
  bool needs_gradient_ = false;
  bool is_imagined_ = false;
  std::size_t value_count_ = 0;
  std::size_t tensor_count_ = 0;
  union {  // These two are left unconstructed: most calls use a tenth of them.
    std::array<Value, max_arguments> values_;
  };
  union {
    std::array<TensorView, max_arguments> tensors_;
  };
};

/// From a type of PyTorch's or NumPy's, or the name of one.
DType parse_dtype(std::string_view op, nb::handle type);

}  // namespace tiletune::python
