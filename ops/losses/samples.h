// What the losses of classification share: their checks, and the sum over the samples.
#pragma once

#include "ops/checks.h"
#include "tiletune/losses.h"

namespace tiletune::ops {

/// The dimension along which the classes run.
inline int class_dim(int rank) { return rank > 1 ? 1 : 0; }
/// A tensor's sizes without the classes.
Dims sample_sizes(const Checks& check, const TensorView& logits);
inline DType loss_statistic_type(DType logits) { return std::max(logits, DType::float32); }

/// A call's target and options, checked against its logits, which need no memory.
class Samples {
 public:
  Samples(const Checks& check, const TensorView& logits, const TensorView& target,
          const LossOptions& options, bool takes_probabilities);

  /// Throws unless it is a float tensor with the sizes of the result.
  void check_result(std::string_view name, const TensorView& tensor) const;
  void check_scalar(std::string_view name, const TensorView& tensor) const;
  /// The output is apart from the target and the weight.
  void check_apart(std::string_view name, const TensorView& output) const;
  /// Throws unless it has these sizes and the statistics' type.
  void check_statistic(std::string_view name, const OptionalTensor& tensor, const Dims& own) const;

  /// Reduces each sample's loss, and what it counts for, as the options say. With no reduction the
  /// losses are the output already.
  void reduce(const TensorView& losses, const TensorView& counts, const TensorView& output,
              const OptionalTensor& total_weight, Stream stream) const;

  Checks check;
  const LossOptions& options;
  int dim;
  /// Those of the logits without the classes.
  Dims sizes;
  DType real;
  /// Of the first two, the target is one and the other is absent. The weights broadcast to the
  /// logits.
  TensorView classes, probabilities, weights;
};

/// Leaves each sample's loss and count in tensors of the samples' sizes, and its three statistics.
void cross_entropy_terms(const Samples& samples, const TensorView& input, const TensorView& losses,
                         const TensorView& counts, const TensorView& of_lines, Stream stream);

/// `input` is absent for nll_loss. Without `of_lines`, it is a log_softmax already. The others may
/// be absent too, and then count as 1.
void loss_gradient(const Samples& samples, const TensorView& input, const TensorView& of_lines,
                   const TensorView& grad_losses, const TensorView& total_weight,
                   const TensorView& grad_input, const TensorView& grad_target, Stream stream);

/// Leaves the losses and counts as `cross_entropy_terms` does, and overwrites the logits with their
/// gradient. `of_lines` is scratch.
void losses_and_gradient(const Samples& samples, const TensorView& logits,
                         const TensorView& grad_losses, const TensorView& losses,
                         const TensorView& counts, const TensorView& of_lines, Stream stream);

}  // namespace tiletune::ops
