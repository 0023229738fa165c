#pragma once

#include "tiletune/tiletune.h"

namespace tiletune::test {

/// The sum of a float vector, by two algorithms that between them use several launches, scratch,
/// zeroed scratch, literals and dynamic shared memory. One candidate overruns its scratch.
inline KernelSpec staged_sum_spec() {
  const auto argument = Operand::argument;
  const auto two_stages = [=](const Config& c, const Problem&) {
    const Config compiled{{"threads", 32}};
    return Plan{
        .scratch = {{DType::float32, {c["blocks"]}}},
        .launches = {
            {.entry = "partial_sums",
             .config = compiled,
             .grid = c["blocks"],
             .shared_bytes = 60000,
             .operands = {{argument(0), Operand::scratch(0), Operand::literal(c["blocks"] == 3)}}},
            {.entry = "partial_sums",
             .config = compiled,
             .shared_bytes = 60000,
             .operands = {{Operand::scratch(0), argument(1), Operand::literal(false)}}}}};
  };
  const auto atomics = [=](const Config& c, const Problem& p) {
    return Plan{
        .scratch = {{DType::int8, {5}}, {DType::float32, {1}, true}},
        .launches = {{.entry = "accumulate",
                      .config = c,
                      .grid = ceil_div(p.numel(0), c["threads"]),
                      .operands = {{argument(0), Operand::scratch(1)}}},
                     {.entry = "partial_sums",
                      .config = {{"threads", 32}},
                      .shared_bytes = 60000,
                      .operands = {{Operand::scratch(1), argument(1), Operand::literal(false)}}}}};
  };
  return {
      .name = "staged_sum",
      .source = R"(
#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config>
__global__ void partial_sums(Input<1> auto x, Output<1> auto y, bool overrun) {
  float total = 0;
  for (int i = program_id(); i * 32 < x.size(0); i += program_count()) total += sum(load(x, Tile<Config, 32>::at(i)));
  if (thread_id() == 31) dynamic_shared<float>()[14999] = total;
  __syncthreads();
  if (thread_id() == 0) y(program_id()) = dynamic_shared<float>()[14999];
  if (overrun) y(y.size(0)) = 0;
}

template <class Config>
__global__ void accumulate(Input<1> auto x, Output<1> auto total) {
  const float part = sum(load(x, Tile<Config, Config::threads>::at(program_id())));
  if (thread_id() == 0) atomicAdd(total.data, part);
})",
      .algorithms = {{.name = "atomics",
                      .space = {{"threads", {64}}},
                      .prefer =
                          [](const Problem& p) {
                            return p.numel(0) < 500 ? std::optional(Config{}) : std::nullopt;
                          },
                      .plan = atomics},
                     {.name = "two_stages", .space = {{"blocks", {2, 3, 40}}}, .plan = two_stages}},
  };
}

}  // namespace tiletune::test
