#pragma once

#include "tiletune/kernel.h"

namespace tiletune::ops::attending {

/// Each takes the arguments that ops/attention/operands.h lists.
KernelSpec forward_spec();
KernelSpec backward_spec();
KernelSpec mask_gradient_spec();

/// The tile of the scores that a block of the mask's gradient takes has at most so many rows.
inline constexpr std::int64_t mask_gradient_rows = 64;

}  // namespace tiletune::ops::attending
