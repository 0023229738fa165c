// The type of each value in an expression, by PyTorch's rules of promotion.
#pragma once

#include <span>
#include <vector>

#include "ops/checks.h"
#include "tiletune/fused.h"

namespace tiletune::ops {

using detail::Graph;

struct ValueType {
  /// A lower standing changes a result's type only if its category (bool, integer, float) is
  /// higher.
  enum class Standing : std::uint8_t { number, zero_dim, tensor };

  ValueType() = default;
  ValueType(DType type, Standing rank) : dtype(type), standing(rank) {}
  explicit ValueType(const Value& value);

  bool operator==(const ValueType&) const = default;

  DType dtype;
  Standing standing;
};

struct TypedNode {
  ValueType result;
  /// What each operand is converted to.
  std::vector<DType> operands{};
  /// Whether a number, too, is rounded to a 16-bit float before it is used.
  bool rounds_numbers = false;
};

/// Such a node is taken out of its graph before that is typed: see ops/matmul/product.h.
inline bool is_product(const Graph::Node& node) {
  return node.op == "matmul" || node.op == "matmul_tf32";
}

/// Throws on an unknown operator, a wrong count of operands, or a reference to a later node.
void check_graph(const Checks& check, const Graph& graph);

/// The inputs and then the nodes. Throws if an operator does not take its operands' types.
std::vector<TypedNode> infer_types(const Checks& check, const Graph& graph,
                                   std::span<const ValueType> inputs);

/// The values that a number may have where it is used.
struct NumberRange {
  /// Throws if `number` is outside it.
  void require(const Checks& check, Scalar number) const;

  int input;
  double lowest, highest;
  /// If the number must not be 0, the name of its parameter.
  std::string_view nonzero{};
  bool is_chance = false;
};

/// Elsewhere an integer that does not fit wraps, as in PyTorch, but as a bound, a choice or an
/// exponent it is an error. This checks the constants, and returns what each call must check.
std::vector<NumberRange> number_ranges(const Checks& check, const Graph& graph,
                                       std::span<const TypedNode> types);

/// The outputs' types. Throws if there are too few or many, or one cannot take its result.
std::vector<DType> output_types(const Checks& check, const Graph& graph,
                                std::span<const TypedNode> types,
                                std::span<const TensorView> outputs);

/// The common type of two tensors.
DType promote(const Checks& check, DType a, DType b);

/// Whether a result may be written to an output of another type: not to a lower category.
bool can_cast(DType from, DType to);

constexpr bool is_16_bit_float(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16;
}

/// Such a type is computed as float32.
constexpr bool is_narrow_float(DType dtype) { return is_floating(dtype) && size_of(dtype) < 4; }

}  // namespace tiletune::ops
