#include "ops/indexing/rules.h"

namespace tiletune::ops::indexing {
namespace {

Algorithm gather_rows() {
  const auto valid = [](const Config& c, const Problem& p) {
    const std::int64_t bytes = c["vec"] * size_of(p.dtype(table));
    const int widest = std::min(p.alignment(table), p.alignment(values));
    return chooses_rows(p) && bytes <= widest && 2 * bytes >= widest;
  };
  const auto plan = [](const Config& c, const Problem& p) {
    return Plan{.launches = {row_launch(
                    "tiletune::indexing::gather_rows", c, p,
                    {row_index(p), Operand::argument(table), Operand::argument(values)})}};
  };
  return {.name = "rows",
          .space = {{"threads", {128, 256}, 256},
                    {"vec", {1, 2, 4, 8, 16}, 16},
                    {"rows", {1, 2, 4}, 2}},
          .valid = valid,
          .plan = plan};
}

Algorithm gather_flat() {
  const auto valid = [](const Config& c, const Problem& p) {
    return flat_tile_suits(c, p.numel(index));
  };
  const auto plan = [](const Config& c, const Problem& p) {
    const int dim = dim_of(p);
    return Plan{
        .launches = {{.entry = "tiletune::indexing::gather_flat",
                      .config = c,
                      .grid = ceil_div(p.numel(index), flat_tile(c)),
                      .operands = {{Operand::argument(index),
                                    origins(Operand::argument(table), p.strides(table), p),
                                    Operand::argument(values), Operand::literal(p.size(table, dim)),
                                    Operand::literal(p.stride(table, dim))}}}}};
  };
  return {.name = "flat",
          .space = {{"threads", {128, 256, 512}, 256},
                    {"vec", {1, 2, 4}, 2},
                    {"vectors", {1, 2, 4}, 2}},
          .valid = valid,
          .plan = plan};
}

}  // namespace

KernelSpec gather_spec() {
  return {.name = "gather",
          .source = "#include <tiletune/gather.cuh>",
          .options = {"--minimal"},
          .algorithms = {gather_rows(), gather_flat()},
          .borrow = true};
}

}  // namespace tiletune::ops::indexing
