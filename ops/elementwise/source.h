#pragma once

#include <span>
#include <string>

#include "ops/elementwise/typing.h"

namespace tiletune::ops {

/// What a value of this type is held in.
std::string_view held_in(DType dtype);

/// `compute`, from an element of each input to `Results`, whose members are y0, y1 and so on.
std::string generate_function(const Graph& graph, std::span<const TypedNode> types,
                              std::span<const DType> outputs);

/// The kernel `fused`, whose parameters are the outputs and then the inputs.
std::string generate_source(const Graph& graph, std::span<const TypedNode> types,
                            std::span<const DType> outputs);

}  // namespace tiletune::ops
