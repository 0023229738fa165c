// The losses of classification, as PyTorch's functions of these names compute them.
#pragma once

#include "tiletune/ops.h"

namespace tiletune {

// The classes run along the input's second dimension, or its only one. The target has the input's
// other sizes and holds int64 classes; for the cross-entropies it may instead have the input's
// sizes, and hold probabilities. A class that is out of range counts as ignored. The next call on
// the stream then throws, or synchronize() does.

struct LossOptions {
  /// One for each class.
  OptionalTensor weight{};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// Not for nll_loss.
  double label_smoothing = 0;
};

/// What a backward pass needs of the forward one. Both are float32, or float64 for a float64 input.
struct LossStatistics {
  /// Its sizes are 3, and then those of the input without the classes. What it holds is internal.
  OptionalTensor of_lines{};
  /// What a mean is divided by, as a 0-dim tensor.
  OptionalTensor total_weight{};
};

void cross_entropy(const TensorView& input, const TensorView& target, const LossOptions& options,
                   const TensorView& output, const LossStatistics& statistics = {},
                   Stream stream = {});
/// `grad_input` may be `input` itself. Only probabilities can have a `grad_target`.
void cross_entropy_backward(const TensorView& grad_output, const TensorView& input,
                            const TensorView& target, const LossOptions& options,
                            const LossStatistics& statistics, const TensorView& grad_input,
                            const OptionalTensor& grad_target = {}, Stream stream = {});

void nll_loss(const TensorView& input, const TensorView& target, const LossOptions& options,
              const TensorView& output, const OptionalTensor& total_weight = {},
              Stream stream = {});
void nll_loss_backward(const TensorView& grad_output, const TensorView& target,
                       const LossOptions& options, const TensorView& total_weight,
                       const TensorView& grad_input, Stream stream = {});

/// The cross-entropy of `linear(input, linear_weight, linear_bias)`, for an input that is a matrix
/// or a vector. It holds the logits of at most 4,096 rows at a time.
///
/// `gradients` gets those of the losses' sum, which cost no second product of the logits. Each loss
/// counts once, or by its element of `grad_losses`. For a mean, divide them by `total_weight`.
struct LinearLossExtras {
  LinearGradients gradients{};
  OptionalTensor grad_losses{};
  OptionalTensor total_weight{};
};

void linear_cross_entropy(const TensorView& input, const TensorView& linear_weight,
                          const OptionalTensor& linear_bias, const TensorView& target,
                          const LossOptions& options, const TensorView& output,
                          const LinearLossExtras& extras = {}, Stream stream = {});

}  // namespace tiletune
