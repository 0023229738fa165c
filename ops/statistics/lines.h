#pragma once

#include "ops/checks.h"
#include "ops/staging.h"

namespace tiletune::ops {

/// The input as a matrix with a row for each line along `dim`, or with one row of all its elements.
inline Staged lines_as_rows(const Checks& check, const TensorView& input, std::optional<int> dim,
                            Stream stream) {
  if (!dim) return Staged::input(input, {1, input.numel()}, stream);
  const TensorView whole = at_least_1d(input);
  const TensorView moved = with_dim_moved(whole, check.dimension(*dim, input), whole.rank() - 1);
  return Staged::input(moved, {input.numel() / moved.size(-1), moved.size(-1)}, stream);
}

}  // namespace tiletune::ops
