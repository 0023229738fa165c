#pragma once

#include "tiletune/kernel.h"

namespace tiletune::ops::indexing {

/// Sets `table` to the sums of `values`, which have the index's sizes. It has those too, but along
/// `dim`. `kernel` is a `scatter_spec`.
void scatter_into_zeros(const Kernel& kernel, const TensorView& table, int dim,
                        const TensorView& index, const TensorView& values, Stream stream);

}  // namespace tiletune::ops::indexing
