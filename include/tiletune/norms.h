// The norms of tensors with the sizes (batch, channel, sides...), whose weight and bias have an
// element for each channel. Each computes what its PyTorch namesake does.
//
// `mean` and `rstd` carry what a backward pass needs. They are float32, or float64 for a float64
// input. Their sizes are (channels) for batch_norm, (batch, channels) for instance_norm, and
// (batch, groups) for group_norm, where they may also have the input's type, as PyTorch's do.
#pragma once

#include "tiletune/ops.h"

namespace tiletune {

struct ChannelNormOptions {
  OptionalTensor weight{};
  OptionalTensor bias{};
  /// Both or neither. Training changes them in place, and otherwise they are what is normalised by.
  OptionalTensor running_mean{};
  OptionalTensor running_var{};
  /// Whether to use the input's own statistics. For instance_norm it is PyTorch's
  /// `use_input_stats`.
  bool training = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

void batch_norm(const TensorView& input, const ChannelNormOptions& options,
                const TensorView& output, const OptionalTensor& mean = {},
                const OptionalTensor& rstd = {}, Stream stream = {});
void instance_norm(const TensorView& input, const ChannelNormOptions& options,
                   const TensorView& output, const OptionalTensor& mean = {},
                   const OptionalTensor& rstd = {}, Stream stream = {});
void group_norm(const TensorView& input, std::int64_t groups, const OptionalTensor& weight,
                const OptionalTensor& bias, double eps, const TensorView& output,
                const OptionalTensor& mean = {}, const OptionalTensor& rstd = {},
                Stream stream = {});

void batch_norm_backward(const TensorView& grad_output, const TensorView& input,
                         const OptionalTensor& weight, const TensorView& mean,
                         const TensorView& rstd, bool training, const NormGradients& gradients,
                         Stream stream = {});
void instance_norm_backward(const TensorView& grad_output, const TensorView& input,
                            const OptionalTensor& weight, const TensorView& mean,
                            const TensorView& rstd, bool training, const NormGradients& gradients,
                            Stream stream = {});
void group_norm_backward(const TensorView& grad_output, const TensorView& input,
                         const OptionalTensor& weight, const TensorView& mean,
                         const TensorView& rstd, const NormGradients& gradients,
                         Stream stream = {});

}  // namespace tiletune
