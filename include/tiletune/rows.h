// The parts of an expression that work along its rows, and dropout. `assign` still runs the whole
// as one kernel: `assign(y, row_rms_norm(x + residual, weight, 1e-6))`.
//
// A row is the last `Dims` dimensions of the expression's tensors, once those are broadcast
// together. A reduction has one element for each row, which broadcasts back along it.
//
// The names differ from those in ops.h, since a program may take the address of one of those.
#pragma once

#include "tiletune/elementwise.h"

namespace tiletune {

#define TILETUNE_ALONG_ROWS(function, op, count)                           \
  namespace detail {                                                       \
  template <int Dims>                                                      \
  struct Along_##op {                                                      \
    static constexpr const char* name = #op;                               \
    static constexpr int value = Dims;                                     \
  };                                                                       \
  }                                                                        \
  template <int Dims = 1, class... T>                                      \
    requires(sizeof...(T) == (count) && detail::Terms<T...>)               \
  auto function(const T&... operands) {                                    \
    return detail::make_expression<detail::Along_##op<Dims>>(operands...); \
  }

TILETUNE_ALONG_ROWS(row_sum, sum, 1)
TILETUNE_ALONG_ROWS(row_mean, mean, 1)
TILETUNE_ALONG_ROWS(row_amax, amax, 1)
TILETUNE_ALONG_ROWS(row_amin, amin, 1)
/// row_var(x, correction)
TILETUNE_ALONG_ROWS(row_var, var, 2)
TILETUNE_ALONG_ROWS(row_softmax, softmax, 1)
TILETUNE_ALONG_ROWS(row_log_softmax, log_softmax, 1)
/// row_layer_norm(x, weight, bias, eps). The weight and the bias may be numbers.
TILETUNE_ALONG_ROWS(row_layer_norm, layer_norm, 4)
/// row_rms_norm(x, weight, eps)
TILETUNE_ALONG_ROWS(row_rms_norm, rms_norm, 3)

/// dropout(x, p, seed, offset). The seed and the offset are integers, or 0-dim tensors of them,
/// which a CUDA graph can change. The same two give the same mask, so the gradient is the same
/// call.
TILETUNE_ALONG_ROWS(dropout, dropout, 4)
TILETUNE_ALONG_ROWS(alpha_dropout, alpha_dropout, 4)

#undef TILETUNE_ALONG_ROWS

}  // namespace tiletune
