// The values of a typed expression, as CUDA C++.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/elementwise/source.h"

namespace tiletune::ops {

inline std::string literal(Scalar value) {
  if (value.dtype() == DType::boolean) return value.as<bool>() ? "true" : "false";
  if (!is_floating(value.dtype())) return fmt::format("{}ULL", value.as<std::uint64_t>());
  const auto real = value.as<double>();
  return std::isfinite(real)
             ? fmt::format("{:#}", real)
             : fmt::format("bit_cast<double>({:#x}ULL)", std::bit_cast<std::uint64_t>(real));
}

class Generator {
 public:
  Generator(const Graph& graph, std::span<const TypedNode> types) : graph_(graph), types_(types) {}

  std::string name(int value) const {
    return fmt::format("{}{}", value < graph_.input_count ? 'x' : 'v', value);
  }
  std::string declaration(int value) const {
    return fmt::format("{} {}", held_in(type(value).dtype), name(value));
  }
  bool is_number(int value) const { return type(value).standing == ValueType::Standing::number; }

  std::string formula(int value) const {
    const Graph::Node& node = graph_.nodes[value - graph_.input_count];
    if (node.op == "constant") return literal(node.value);
    if (node.op == "cast") return converted(name(node.operands[0]), type(value).dtype);
    if (node.op == "detach") return name(node.operands[0]);
    if (node.op == "cast_like" || node.op == "gradient_for") {
      const int x = node.operands[0];
      return type(x).dtype == type(value).dtype ? name(x) : converted(name(x), type(value).dtype);
    }
    std::vector<std::string> operands;
    operands.reserve(node.operands.size());
    for (const int operand : node.operands)
      operands.push_back(operand_as(operand, types_[value].operands[operands.size()],
                                    types_[value].rounds_numbers));
    return fmt::format("op::{}({})", function(node, value), fmt::join(operands, ", "));
  }

  /// A result for an output. If that is of another type, it is first rounded to its own.
  std::string result(int value, DType output) const {
    const DType own = type(value).dtype;
    if (own == output) return name(value);
    return converted(is_16_bit_float(own) ? converted(name(value), own) : name(value), output);
  }

 protected:
  const ValueType& type(int value) const { return types_[value].result; }

  static std::string converted(const std::string& text, DType dtype) {
    return fmt::format("convert<{}>({})", cuda_name_of(dtype), text);
  }

  /// Results of a 16-bit type stay unrounded until they are stored, and so do numbers.
  std::string operand_as(int value, DType wanted, bool rounds_numbers) const {
    if (type(value).dtype == wanted) return name(value);
    const bool stays_wide = is_16_bit_float(wanted) && !rounds_numbers &&
                            type(value).standing != ValueType::Standing::tensor;
    return converted(name(value), stays_wide ? DType::float32 : wanted);
  }

  bool is_only_stored(int value) const {
    return std::ranges::none_of(graph_.nodes, [&](const Graph::Node& node) {
      return std::ranges::count(node.operands, value) > 0;
    });
  }

  std::string_view function(const Graph::Node& node, int value) const {
    const DType result = type(value).dtype;
    if (node.op == "pow" && is_number(node.operands[1])) return "pow_by_number";
    const auto is_wider = [&](int operand) { return type(operand).dtype != result; };
    if (node.op == "div" && result == DType::float16 && is_only_stored(value)) {
      const auto is_exact = [&](int operand) {
        return operand < graph_.input_count && !is_wider(operand);
      };
      const int a = node.operands[0];
      const int b = node.operands[1];
      if (is_exact(a)) return is_exact(b) ? "div_to_float16<-1>" : "div_to_float16<1>";
      if (is_exact(b)) return "div_to_float16<0>";
    }
    if (node.op == "div" && is_16_bit_float(result) && std::ranges::any_of(node.operands, is_wider))
      return "div_for_narrowing";
    return node.op;
  }

  const Graph& graph_;
  std::span<const TypedNode> types_;
};

}  // namespace tiletune::ops
