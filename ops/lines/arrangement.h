// Seeing tensors as matrices whose lines, the rows or the columns, run along some of their
// dimensions.
#pragma once

#include <span>

#include "tiletune/kernel.h"

namespace tiletune::ops::lines {

/// A bit for each dimension.
using DimSet = unsigned;

constexpr DimSet dims_from(int first, int end) { return (1U << end) - (1U << first); }
constexpr bool has(DimSet set, int dim) { return (set >> dim & 1) != 0; }

/// A tensor that lacks the dimensions `missing`, or has 1 for their sizes, repeated along them.
TensorView repeated(const TensorView& tensor, DimSet missing, const Dims& sizes);

/// The most elements that a kernel moves at once.
int widest_vec(DType dtype);

class Arrangement {
 public:
  /// Reorders and merges the dimensions of tensors of one size, so that the first's memory runs
  /// along the rows. The order of a line's elements is kept only if `along` is one dimension. Empty
  /// tensors stand for absent ones, and stay as they are.
  Arrangement(std::span<TensorView> tensors, DimSet along);

  /// The first element of each line of an arranged tensor.
  TensorView per_line(const TensorView& tensor) const;

  /// Calls a kernel of `plans.h`. The first argument is the first tensor.
  void call(const Kernel& kernel, Stream stream, const auto&... arguments) const {
    kernel(stream, arguments..., keyed(axis_), keyed(row_dims_), keyed(in_phase_ ? 1 : 0));
  }

 private:
  /// 1 if the lines are rows, and 0 if they are columns.
  int axis_;
  /// How many of the leading dimensions the rows count through.
  int row_dims_;
  /// Whether rows start between vectors, and in every tensor at the same place.
  bool in_phase_;
};

}  // namespace tiletune::ops::lines
