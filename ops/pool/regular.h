#pragma once

#include "ops/checks.h"
#include "tiletune/pools.h"

namespace tiletune::ops::pool {

/// `pooled_sizes`, with errors in the caller's name.
Dims sizes_of_output(const Checks& check, const TensorView& input, const PoolWindows& windows);

}  // namespace tiletune::ops::pool
