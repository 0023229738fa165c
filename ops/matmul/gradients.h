// The backward pass of a product.
#pragma once

#include "ops/checks.h"
#include "tiletune/stream.h"

namespace tiletune::ops {

/// Describes a factor's gradient. It has the factor's own layout, or accumulating it would cost a
/// transposing copy.
TensorView factor_gradient(DType dtype, const Dims& sizes, const Dims& strides);

struct Multiplier {
  void multiply(const TensorView& left, const TensorView& right, const TensorView& output) const;

  // A factor may be a vector, and may have been broadcast over a batch.
  void left_gradient(const TensorView& grad_output, const TensorView& right,
                     const TensorView& grad_left) const;
  void right_gradient(const TensorView& grad_output, const TensorView& left,
                      const TensorView& grad_right) const;

  Checks check;
  Stream stream;
  bool is_tf32 = false;
};

}  // namespace tiletune::ops
