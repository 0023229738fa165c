#include "ops/matmul/source.h"

#include <fmt/format.h>

#include "ops/elementwise/source.h"

namespace tiletune::ops {

std::string generate_matmul_source(const Graph& epilogue, std::span<const TypedNode> types,
                                   DType output, bool is_tf32) {
  // The sums go straight to an output of another type, and not through the factors' own.
  std::vector<TypedNode> typed(types.begin(), types.end());
  DType& product = typed[0].result.dtype;
  if (epilogue.nodes.empty() && product != output && is_16_bit_float(product))
    product = DType::float32;

  std::string parameters;
  std::string values;
  for (int i = 1; i < epilogue.input_count; ++i) {
    const ValueType& type = types[i].result;
    const bool is_number = type.standing == ValueType::Standing::number;
    parameters += fmt::format(", {} x{}", is_number ? held_in(type.dtype) : "auto", i);
    values += fmt::format(fmt::runtime(is_number ? ", x{}" : ", read(x{})"), i);
  }
  const std::string finish = fmt::format(R"([&](const auto& x0, auto read) {{
    return map([](auto... x) {{ return compute(x...).y0; }}, x0{});
  }})",
                                         values);

  return fmt::format(R"(#include <tiletune/elementwise/functions.cuh>
#include <tiletune/matmul.cuh>
using namespace tiletune;

{0}
template <class Config>
__global__ void __launch_bounds__(Config::block, Config::resident)
fused_matmul(const __grid_constant__ auto a, const __grid_constant__ auto b,
             const __grid_constant__ auto y, int steps, int group{1}) {{
  matmul::multiply<Config, Precision::{3}>(a, b, y, steps, group, {2});
}}

template <class Config>
__global__ void __launch_bounds__(Config::threads) matmul_add_parts(auto parts, auto y{1}) {{
  matmul::add_parts<Config>(parts, y, {2});
}}

template <class Config>
__global__ void __launch_bounds__(Config::threads) matmul_few_rows(auto a, auto b, auto y{1}) {{
  matmul::multiply_few_rows<Config>(a, b, y, {2});
}}
)",
                     generate_function(epilogue, typed, {&output, 1}), parameters, finish,
                     is_tf32 ? "tf32" : "full");
}

}  // namespace tiletune::ops
