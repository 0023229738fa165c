#pragma once

#include "tiletune/fused.h"

namespace tiletune::ops {

/// `value` must not be of a higher category (bool, integer, float) than the tensor.
inline void fill(const TensorView& tensor, Scalar value, Stream stream) {
  static const auto& assign = *new detail::Fused("fill", {1, {}, {0}});
  assign(std::array{Value(value)}, std::array{tensor}, stream);
}

}  // namespace tiletune::ops
