// Seeing tensors as matrices whose lines, the rows or the columns, run along some of their
// dimensions.
#pragma once

#include "ops/argument_list.h"
#include "ops/checks.h"

namespace tiletune::ops::lines {

/// A bit for each dimension.
using DimSet = unsigned;

constexpr DimSet dims_from(int first, int end) { return (1U << end) - (1U << first); }
constexpr bool has(DimSet set, int dim) { return (set >> dim & 1) != 0; }

/// Throws if a dimension is out of range, or is named twice.
DimSet dim_set(const Checks& check, const Dims& dims, int rank);

Dims listed(DimSet set);

/// The sizes of a tensor with an element for each line, with or without a 1 for each of `along`.
Dims sizes_across(const Dims& sizes, DimSet along, bool keeps_dims);

/// A tensor that lacks the dimensions `missing`, or has 1 for their sizes, repeated along them.
TensorView repeated(const TensorView& tensor, DimSet missing, const Dims& sizes);

/// The most elements that a kernel moves at once.
int widest_vec(DType dtype);

/// Stands for a tensor that a caller left out, as in kernel_templates/lines/optional.cuh.
inline TensorView absent() { return {nullptr, DType::boolean, {0}}; }

inline bool is_absent(const TensorView& tensor) {
  return tensor.dtype() == DType::boolean && tensor.numel() == 0;
}

/// How many arguments `arrange` adds.
inline constexpr int keyed_arguments = 3;

/// Reorders and merges the dimensions of a call's tensors, which have one size, so that the first's
/// memory runs along the rows. The order of a line's elements is kept only if `along` is one
/// dimension. The arguments with a bit in `per_line` then keep only the first element of each line.
///
/// It adds three keyed arguments. The first is 1 if the lines are rows, and 0 if they are columns.
/// The second is how many of the leading dimensions the rows count through. The third says whether
/// rows start between vectors, and in every tensor at the same place.
void arrange(ArgumentList& arguments, DimSet along, unsigned per_line);

/// The same, in two steps, for a caller that has more to do between them. The first reorders and
/// merges, and the second narrows and adds the keyed arguments.
class Arrangement {
 public:
  Arrangement(std::span<Argument> all, DimSet along);

  /// The first element of each line, or else the first line.
  TensorView edge_of(const TensorView& arranged, bool is_per_line = true) const;
  /// With `may_shift`, tiles may start between vectors' boundaries.
  void finish(ArgumentList& arguments, unsigned per_line, bool may_shift) const;

 private:
  bool is_rows_;
  int row_dims_ = 0;
};

}  // namespace tiletune::ops::lines
