// The operators of an expression that works along rows, and how the composite ones are taken apart.
//
// A row is the last `value` dimensions of the inputs, once those are broadcast together. A value is
// either full, or has one element for each row.
//
//   sum, amax, amin (x)        One element for each row, with its dimensions kept.
//   row_length (x)             The number of elements in a row of x.
//   drop_dims, add_dims (x)    Remove the row's dimensions from a value that has sizes of 1
//                              there, or restore them.
//   sum_like (x, like)         Sum x along its rows, or repeat it along them, if that gives it the
//   spread_like (x, like)      extent of `like`. Each is the other's derivative.
//   gradient_for (x, input)    An output with the input's type. It is summed over all the rows if
//                              the input is a single row, as a weight is.
//
// These take no `value`:
//
//   dropout (x, p, seed, offset), cast_like (x, like), default_epsilon (x)
//
// The composites are mean (x), var (x, correction), softmax (x), log_softmax (x), layer_norm (x,
// weight, bias, eps), rms_norm (x, weight, eps) and alpha_dropout. expect_size (x) is x, whose last
// size must be `value`; another around it is about the size before that.
#pragma once

#include <utility>

#include "ops/elementwise/typing.h"

namespace tiletune::ops::rows {

bool is_along_rows(const Graph& graph);

struct Expanded {
  /// It has no composite, and no node that its outputs do not need.
  Graph graph{};
  /// How many dimensions a row has. It is 0 where nothing depends on rows, as with dropout alone.
  int dims = 0;
  /// Dimensions, counted from the end, with the size that each must have.
  std::vector<std::pair<int, std::int64_t>> expected_sizes{};
};

/// Throws if the nodes disagree on what a row is, or one is a product.
Expanded expand(const Checks& check, const Graph& graph);

}  // namespace tiletune::ops::rows
