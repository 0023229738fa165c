#pragma once

#include <span>
#include <string>

#include "ops/elementwise/typing.h"

namespace tiletune::ops {

/// The kernel `fused`, whose parameters are the outputs and then the inputs.
std::string generate_source(const Graph& graph, std::span<const TypedNode> types,
                            std::span<const DType> outputs);

}  // namespace tiletune::ops
