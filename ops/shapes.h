// Seeing tensors with fewer or other dimensions.
#pragma once

#include <optional>
#include <span>

#include "tiletune/tensor.h"

namespace tiletune::ops {

Dims contiguous_strides(const Dims& sizes);

Dims with(Dims dims, int dim, std::int64_t value);
Dims without(const Dims& dims, int dim);

/// A 0-dim tensor as a vector of one element.
TensorView at_least_1d(const TensorView& tensor);
/// With a new dimension of size 1 at `dim`.
TensorView unsqueezed(const TensorView& tensor, int dim);

/// The tensor with these sizes, if its strides allow.
std::optional<TensorView> reshaped(const TensorView& tensor, const Dims& sizes);

/// Reorders the dimensions of tensors whose sizes differ only along `dim`, so that the first
/// tensor's memory runs along the last, and merges as many of the others as all their strides
/// allow. Returns where `dim` is then.
int merge_around(std::span<TensorView> tensors, int dim);

}  // namespace tiletune::ops
