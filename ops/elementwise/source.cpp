#include "ops/elementwise/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <locale>

namespace tiletune::ops {
namespace {

std::string literal(Scalar value) {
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

 private:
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

}  // namespace

std::string_view held_in(DType dtype) {
  return cuda_name_of(is_narrow_float(dtype) ? DType::float32 : dtype);
}

std::string generate_function(const Graph& graph, std::span<const TypedNode> types,
                              std::span<const DType> outputs) {
  const Generator generator(graph, types);
  std::string members;
  std::vector<std::string> results;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    members += fmt::format("  {} y{};\n", held_in(outputs[i]), i);
    results.push_back(generator.result(graph.outputs[i], outputs[i]));
  }
  std::vector<std::string> inputs;
  std::string body;
  for (int value = 0; value < std::ssize(types); ++value) {
    if (value < graph.input_count) {
      inputs.push_back(generator.declaration(value));
    } else {
      body +=
          fmt::format("  const {} = {};\n", generator.declaration(value), generator.formula(value));
    }
  }
  return fmt::format(R"(struct Results {{
{}}};

__forceinline__ Results compute({}) {{
{}  return {{{}}};
}}
)",
                     members, fmt::join(inputs, ", "), body, fmt::join(results, ", "));
}

std::string entry_of(std::string_view name) {
  constexpr std::size_t longest = 64;
  std::string entry = fmt::format("fused_{}", name.substr(0, longest));
  std::ranges::replace_if(
      entry, [](char c) { return !std::isalnum(c, std::locale::classic()); }, '_');
  return entry;
}

std::string generate_source(std::string_view name, const Graph& graph,
                            std::span<const TypedNode> types, std::span<const DType> outputs) {
  const Generator generator(graph, types);
  std::string stores;
  std::vector<std::string> parameters;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    stores +=
        fmt::format("  part.store(y{0}, map([](Results r) {{ return r.y{0}; }}, results));\n", i);
    parameters.push_back(fmt::format("auto y{}", i));
  }

  std::string fetches;
  std::string values;
  for (int i = 0; i < graph.input_count; ++i) {
    parameters.push_back(generator.is_number(i) ? generator.declaration(i)
                                                : "auto " + generator.name(i));
    values += fmt::format(fmt::runtime(generator.is_number(i) ? ", x{}" : ", in{}.values()"), i);
    if (!generator.is_number(i))
      fetches += fmt::format("  const auto in{0} = part.template fetch<{1}>(x{0});\n", i,
                             outputs.size() + i);
  }

  return fmt::format(R"(#include <tiletune/elementwise.cuh>
using namespace tiletune;

{}
template <class Config>
__global__ void __launch_bounds__(Config::threads) {}({}) {{
  const auto part = elementwise::part_of<Config>(y0);
{}  const auto results = map([](auto... x) {{ return compute(x...); }}{});
{}}}
)",
                     generate_function(graph, types, outputs), entry_of(name),
                     fmt::join(parameters, ", "), fetches, values, stores);
}

}  // namespace tiletune::ops
