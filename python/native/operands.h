#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "python/native/torch.h"
#include "tiletune/fused.h"

namespace tiletune::python {

/// The tensors and numbers of one call from Python, and the stream that they imply.
///
/// Each entry point has two forms. `run` is tried first: it takes only plain PyTorch tensors and
/// numbers, and otherwise returns None. `launch` is for the Python code that then takes over, and
/// also takes DLPack capsules.
class Operands {
 public:
  explicit Operands(std::string_view op) : op_(op) {}

  /// False if one of them needs the Python code.
  bool add_plain(nb::handle object);
  bool add_all_plain(const nb::tuple& objects);
  /// Throws if it is not a tensor, a capsule or a number.
  void add(nb::handle object);

  /// Whether the call as a whole can go on without the Python code.
  bool is_plain(bool autocasts) const;

  /// Adds a new PyTorch tensor, and returns it.
  nb::object add_empty(const Dims& sizes, const Dims& strides, DType dtype);

  std::span<const Value> values() const { return {values_.data(), value_count_}; }
  std::span<const TensorView> tensors() const { return {tensors_.data(), tensor_count_}; }

  /// PyTorch's current one, unless given.
  Stream stream(std::optional<std::uintptr_t> given = std::nullopt);

 private:
  bool add_number(nb::handle object);
  /// False if it is not on the same device as the others.
  bool add_tensor(const DLTensor& tensor);
  void add_value(const Value& value);

  std::string_view op_;
  DLDevice device_{kDLCPU, 0};
  TorchAllocator allocator_;
  std::size_t value_count_ = 0;
  std::size_t tensor_count_ = 0;
  union {  // These two are left unconstructed: most calls use a tenth of them.
    std::array<Value, max_arguments> values_;
  };
  union {
    std::array<TensorView, max_arguments> tensors_;
  };
};

DType parse_dtype(std::string_view name);

}  // namespace tiletune::python
