// The matrix product. Without its output it is part of an expression, whose other operators are
// then applied before the store: `assign(y, gelu(matmul(x, weight) + bias))`.
#pragma once

#include "tiletune/elementwise.h"

namespace tiletune {

namespace detail {

struct Matmul {
  static constexpr const char* name = "matmul";
  static constexpr int value = 0;
};

struct MatmulTf32 {
  static constexpr const char* name = "matmul_tf32";
  static constexpr int value = 0;
};

}  // namespace detail

inline auto matmul(const TensorView& input, const TensorView& other) {
  return detail::make_expression<detail::Matmul>(input, other);
}

void matmul(const TensorView& input, const TensorView& other, const TensorView& output,
            Stream stream = {});

// The same, but float32 factors may be rounded to 11 significant bits, for the tensor cores.

inline auto matmul_tf32(const TensorView& input, const TensorView& other) {
  return detail::make_expression<detail::MatmulTf32>(input, other);
}

void matmul_tf32(const TensorView& input, const TensorView& other, const TensorView& output,
                 Stream stream = {});

}  // namespace tiletune
