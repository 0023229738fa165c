#include "ops/elementwise/source.h"

#include <locale>

#include "ops/elementwise/generator.h"

namespace tiletune::ops {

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
