// Seeing tensors with fewer or other dimensions.
#pragma once

#include <optional>
#include <span>

#include "tiletune/tensor.h"

namespace tiletune::ops {

Dims contiguous_strides(const Dims& sizes);

Dims with(Dims dims, int dim, std::int64_t value);
Dims without(const Dims& dims, int dim);
/// With a new entry before `dim`.
Dims inserted(Dims dims, int dim, std::int64_t value);
Dims with_last_two_swapped(Dims dims);

/// A 0-dim tensor as a vector of one element.
TensorView at_least_1d(const TensorView& tensor);
/// With a new dimension of size 1 at `dim`.
TensorView unsqueezed(const TensorView& tensor, int dim);

/// `length` of its coordinates along `dim`, from `start`.
TensorView narrowed(const TensorView& tensor, int dim, std::int64_t start, std::int64_t length);
/// With its first coordinate fixed.
TensorView selected(const TensorView& tensor, std::int64_t coordinate);
/// With its coordinate along `dim` fixed.
TensorView selected(const TensorView& tensor, int dim, std::int64_t coordinate);
/// Its `i`th dimension is the tensor's `order[i]`th.
TensorView permuted(const TensorView& tensor, const Dims& order);
/// With the dimension `from` moved to `to`. Both are counted from the front.
TensorView with_dim_moved(const TensorView& tensor, int from, int to);
/// With its last two dimensions swapped.
TensorView transposed(const TensorView& matrices);

/// The tensor with these sizes, if its strides allow.
std::optional<TensorView> reshaped(const TensorView& tensor, const Dims& sizes);

/// Dimensions taken from the outermost in, with neighbours joined where they run on in memory.
struct MergedDims {
  /// Joins `dim` to the last if `runs_on(outer)`, where that is the innermost dimension of the
  /// last.
  void add(int dim, std::int64_t size, const auto& runs_on) {
    const int last = sizes.size() - 1;
    if (last < 0 || !runs_on(static_cast<int>(innermost[last]))) return add_apart(dim, size);
    sizes[last] *= size;
    innermost[last] = dim;
  }

  void add_apart(int dim, std::int64_t size) {
    sizes.push_back(size);
    innermost.push_back(dim);
  }

  /// A tensor's strides for `sizes`, from those that it had.
  Dims strides_from(const Dims& old) const {
    Dims strides;
    for (const std::int64_t dim : innermost) strides.push_back(old[static_cast<int>(dim)]);
    return strides;
  }

  Dims sizes;
  /// Of the dimensions that each of `sizes` stands for.
  Dims innermost;
};

/// The sizes and strides that give the same elements, in the same order, in the fewest dimensions.
/// The last dimension stays last even if its size is 1.
std::pair<Dims, Dims> with_fewest_dims(const Dims& sizes, const Dims& strides);

/// Reorders the dimensions of tensors whose sizes differ only along `dim`, so that the first
/// tensor's memory runs along the last, and merges as many of the others as all their strides
/// allow. Returns where `dim` is then.
int merge_around(std::span<TensorView> tensors, int dim);

}  // namespace tiletune::ops
