#pragma once

#include <span>
#include <string>

#include "ops/elementwise/typing.h"

namespace tiletune::ops {

/// The kernels `multiply` and `add_parts`, which end in this epilogue.
std::string generate_matmul_source(const Graph& epilogue, std::span<const TypedNode> types,
                                   DType output, bool is_tf32);

}  // namespace tiletune::ops
