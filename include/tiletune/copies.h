// Operators that only move elements. Each computes what its PyTorch namesake does.
#pragma once

#include "tiletune/stream.h"
#include "tiletune/tensor.h"

namespace tiletune {

/// A vector becomes a diagonal of a matrix of zeros, and a matrix gives one of its diagonals.
void diag(const TensorView& input, std::int64_t diagonal, const TensorView& output,
          Stream stream = {});
/// By `k` quarter turns, from the first of the two `dims` towards the second.
void rot90(const TensorView& input, std::int64_t k, const Dims& dims, const TensorView& output,
           Stream stream = {});
/// With no `dims`, the one shift runs through all the elements in row-major order.
void roll(const TensorView& input, const Dims& shifts, const Dims& dims, const TensorView& output,
          Stream stream = {});
void select_copy(const TensorView& input, int dim, std::int64_t index, const TensorView& output,
                 Stream stream = {});

}  // namespace tiletune
