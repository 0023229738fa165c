#pragma once

#include "ops/lines/plans.h"
#include "ops/rows/schedule.h"

namespace tiletune::ops::rows {

struct Generated {
  std::string source;
  lines::PassSpec passes;
};

/// The kernel's parameters are a tensor that gives the layout, the inputs, the outputs and the
/// workspace. `order` is that of `dropout_bits` in kernel_templates/lines/dropout.cuh.
Generated generate(std::string_view name, const Graph& graph, std::span<const TypedNode> types,
                   const Schedule& schedule, std::span<const DType> outputs, unsigned order);

/// Whether an output is summed over all the rows.
inline bool is_place_sum(const Graph& graph, const Schedule& schedule, int output) {
  return output >= graph.input_count && schedule.extents[output] == Extent::shared;
}

}  // namespace tiletune::ops::rows
