// Order, spread and counts. Each operator computes what its PyTorch namesake does. An output may
// lack the reduced dimensions or keep them with a size of 1, and indices are int64.
#pragma once

#include "tiletune/ops.h"

namespace tiletune {

// NaN wins, and of equal values the first.

void max(const TensorView& input, int dim, const TensorView& values, const TensorView& indices,
         Stream stream = {});
void min(const TensorView& input, int dim, const TensorView& values, const TensorView& indices,
         Stream stream = {});

/// Of an even count, the lower of the middle two. NaN wins. With no `dim`, it is of all elements.
void median(const TensorView& input, std::optional<int> dim, const TensorView& values,
            const OptionalTensor& indices = {}, Stream stream = {});

enum class Interpolation : std::uint8_t { linear, lower, higher, midpoint, nearest };

/// `q` has the input's type, and is 0-dim or a vector, which gives the output a first dimension.
void quantile(const TensorView& input, const TensorView& q, std::optional<int> dim,
              Interpolation interpolation, const TensorView& output, Stream stream = {});

/// Sorts along the first dimension.
void msort(const TensorView& input, const TensorView& output, Stream stream = {});

/// The output has an element for each bin. It is int64, or with weights any float. A value that has
/// no bin is skipped, and the next call on the stream then throws.
void bincount(const TensorView& input, const OptionalTensor& weights, const TensorView& output,
              Stream stream = {});

// No `dims` means all of them. `mean` is float32, or float64 for a float64 output. The second is
// PyTorch's `std`, a name that C++ has taken.

void var(const TensorView& input, const Dims& dims, double correction, const TensorView& output,
         const OptionalTensor& mean = {}, Stream stream = {});
void standard_deviation(const TensorView& input, const Dims& dims, double correction,
                        const TensorView& output, const OptionalTensor& mean = {},
                        Stream stream = {});

}  // namespace tiletune
