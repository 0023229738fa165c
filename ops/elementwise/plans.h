#pragma once

#include <string>

#include "tiletune/kernel.h"

namespace tiletune::ops {

/// The kernel for a source from `generate_source`, of an expression of `nodes` nodes. Its tensors
/// all have the same sizes, ordered so that the first output's strides descend.
KernelSpec elementwise_spec(std::string name, std::string source, std::int64_t nodes);

}  // namespace tiletune::ops
