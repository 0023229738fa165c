// An operator is declared once, in a record beside its C++ function. Its Python function and
// stubs, its PyTorch operator, and its cases in tune-offline and the benchmark all follow from
// that.
#pragma once

#include <array>
#include <climits>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/checks.h"
#include "ops/record/schema.h"
#include "tiletune/stream.h"

namespace tiletune::ops {

class Call;

/// The types, sizes and strides of an operator's results, as views of no memory.
using Results = std::vector<TensorView>;

/// What torch.autocast does to an operator's 16-bit float tensors on a GPU.
enum class Autocast : std::uint8_t {
  nothing,
  /// The parameter `dtype`, if it is None, becomes float32.
  float32_result,
  /// The same, in those versions of PyTorch whose own operator of this name does that.
  float32_result_as_pytorch,
  float32_inputs,
  /// They become float32 if another tensor is.
  widest_inputs,
  /// The other way about: float32 tensors become 16-bit.
  lowered_inputs,
};

/// Where our kernel may beat PyTorch's. `tiletune.enable` tunes and times no other calls.
enum class Gains : std::uint8_t {
  anywhere,
  /// Where a tensor of 16-bit floats has rows that do not start on 16-byte boundaries.
  if_misaligned,
  /// Where the tensors differ in type or in layout, as when one is broadcast.
  if_irregular,
};

struct Record {
  std::string_view name;
  /// Such as "(Tensor input, Dim dim=-1, *, out) -> output".
  std::string_view signature;
  /// The Python function's docstring, after "As torch.<name>.".
  std::string_view remark{};
  /// One for each result, optional or not. It sees the arguments' layouts, and never their data.
  /// A record that has no such rule has no function either, and only `serves`.
  Results (*results)(const Call&) = nullptr;
  void (*launch)(const Call&) = nullptr;

  /// The names of the records that give its gradients, separated by spaces. Their parameters name
  /// what they need of this call, and so what is saved; a result `grad_x` is the gradient of `x`.
  std::string_view backward{};
  /// The names of float tensors that get no gradient, though autograd may ask for one.
  std::string_view constants{};
  /// The names of tensors that it may change in place, and which must therefore need no gradient.
  std::string_view updated{};

  Autocast autocast = Autocast::nothing;
  /// With `out=`, the parameter `dtype` is by default the type of `out`.
  bool takes_dtype_from_out = false;
  /// The Python package writes the public function itself, around this record.
  bool has_own_function = false;

  /// The operators of PyTorch that `tiletune.enable` may replace with this one, separated by
  /// semicolons. Each says which of our parameters takes each of its arguments, as in
  /// "_softmax(input, dim, _)". `_` ignores one, and those that are left out must be at their
  /// defaults. A first `*` spreads a list of tensors. The results are PyTorch's in order, type and
  /// layout.
  std::string_view serves{};
  Gains gains = Gains::anywhere;
};

/// A constant of this type at namespace scope adds a record to `operators()`.
class Registration {
 public:
  Registration(const Record& given) noexcept;

  const Record record;
  const Registration* const previous;
};

/// A record whose signature has been read.
struct Operator : Record {
  Schema schema;
  /// Whether another record names it as its `backward`.
  bool is_backward = false;
};

/// Those that have a function, and their backward passes.
const std::map<std::string_view, Operator>& operators();
/// Those that serve an operator of PyTorch.
const std::vector<Operator>& serving_operators();

/// One call of an operator. Its arguments, and for `launch` its results too, are read by name.
class Call {
 public:
  explicit Call(const Operator& called) : op(called) {}

  const TensorView& operator[](std::string_view name) const { return *at(name).tensor; }
  std::optional<TensorView> optional(std::string_view name) const {
    return has(name) ? std::optional((*this)[name]) : std::nullopt;
  }

  bool has(std::string_view name) const { return at(name).is_present; }
  /// For an `int`, a `float`, a `bool` or a choice, which may be read as an enumeration.
  template <class T>
  T get(std::string_view name) const {
    return static_cast<T>(at(name).number.as<std::conditional_t<std::is_enum_v<T>, int, T>>());
  }
  template <class T>
  T get_or(std::string_view name, T otherwise) const {
    return has(name) ? get<T>(name) : otherwise;
  }
  /// None reads as an empty list.
  const Dims& list(std::string_view name) const { return at(name).integers; }
  /// The parameter `dim`. One that does not fit stays out of range.
  int dim(int otherwise = 0) const {
    const auto dim = get_or<std::int64_t>("dim", otherwise);
    return static_cast<int>(std::clamp<std::int64_t>(dim, INT_MIN, INT_MAX));
  }

  Checks check() const { return Checks(op.name); }

  const Operator& op;
  Stream stream;
  std::array<Given, max_slots> slots;

 private:
  const Given& at(std::string_view name) const { return slots[op.schema.slot_of(name)]; }
};

/// Describes a contiguous result.
inline TensorView result(DType dtype, const Dims& sizes) { return {nullptr, dtype, sizes}; }
inline TensorView result_like(const TensorView& other) {
  return result(other.dtype(), other.sizes());
}

/// A dense result whose dimensions lie in memory in the order of `other`'s, which has as many.
TensorView result_in_order_of(const TensorView& other, DType dtype, const Dims& sizes);
inline TensorView result_in_order_of(const TensorView& other) {
  return result_in_order_of(other, other.dtype(), other.sizes());
}

/// It is channels-last if `other` is, which has the sizes (batch, channel, sides...). Otherwise it
/// is contiguous.
TensorView result_in_format_of(const TensorView& other, DType dtype, const Dims& sizes);

/// The result of a backward pass whose parameters include `input_shape` and `input_dtype`.
inline Results gradient_of_input(const Call& call) {
  return {result(call.get<DType>("input_dtype"), call.list("input_shape"))};
}

}  // namespace tiletune::ops
