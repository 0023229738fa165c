#pragma once

#include "ops/checks.h"
#include "ops/shapes.h"
#include "tiletune/kernel.h"

namespace tiletune::ops::indexing {

/// Sets `table` to the sums of `values`, which have the index's sizes. It has those too, but along
/// `dim`. `kernel` is a `scatter_spec`.
void scatter_into_zeros(const Kernel& kernel, const TensorView& table, int dim,
                        const TensorView& index, const TensorView& values, Stream stream);

/// Checks the tensors of a scatter, and returns `dim` counted from the front.
int check_scatter(const Checks& check, const TensorView& input, int dim, const TensorView& index,
                  const TensorView& src);

/// The leading part of a tensor.
inline TensorView corner(const TensorView& tensor, const Dims& sizes) {
  return tensor.as_strided(sizes, at_least_1d(tensor).strides());
}

/// The part of a table that an index can reach.
inline TensorView reachable(const TensorView& table, int dim, const TensorView& index) {
  return corner(table, with(at_least_1d(index).sizes(), dim, at_least_1d(table).size(dim)));
}

}  // namespace tiletune::ops::indexing
