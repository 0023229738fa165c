// Max, average and Lp pools, in one to three dimensions. Each computes what its PyTorch namesake
// does. The input is (batch, channel, sides...), or has no batch.
#pragma once

#include "tiletune/ops.h"

namespace tiletune {

/// A pool's windows. Each list has an entry for each side, or one for all of them.
struct PoolWindows {
  /// How many sides the input has, from 1 to 3.
  int dims = 2;
  /// Whether the output's sizes choose the windows. `kernel_size` to `ceil_mode` are then not read.
  bool is_adaptive = false;
  Dims kernel_size{};
  /// With none, it is the kernel's size.
  Dims stride{};
  Dims padding{0};
  /// Only a max pool may have another than 1.
  Dims dilation{1};
  bool ceil_mode = false;
  // These two are for averages.
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override{};
};

/// The output's sizes, for a pool that is not adaptive.
Dims pooled_sizes(const Dims& input_sizes, const PoolWindows& windows);

/// `indices` count through a plane in row-major order. They are int64, or int32 where that is
/// enough.
void max_pool(const TensorView& input, const PoolWindows& windows, const TensorView& output,
              const OptionalTensor& indices = {}, Stream stream = {});
void max_pool_backward(const TensorView& grad_output, const TensorView& indices,
                       const PoolWindows& windows, const TensorView& grad_input,
                       Stream stream = {});

void avg_pool(const TensorView& input, const PoolWindows& windows, const TensorView& output,
              Stream stream = {});
void avg_pool_backward(const TensorView& grad_output, const PoolWindows& windows,
                       const TensorView& grad_input, Stream stream = {});

void lp_pool(const TensorView& input, double norm_type, const PoolWindows& windows,
             const TensorView& output, Stream stream = {});
void lp_pool_backward(const TensorView& grad_output, const TensorView& input,
                      const TensorView& output, double norm_type, const PoolWindows& windows,
                      const TensorView& grad_input, Stream stream = {});

}  // namespace tiletune
