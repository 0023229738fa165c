// What the norms over channels share.
#pragma once

#include "ops/checks.h"
#include "tiletune/norms.h"

namespace tiletune::ops::channel_norms {

/// A norm's input, seen as lines: one for each channel, or for each channel of each sample.
class Channels {
 public:
  Channels(const Checks& checks, const TensorView& input, bool spans_batch);

  /// With a last size of 1 if the input has no sides, so that a line has a dimension.
  TensorView with_sides(const TensorView& like_input) const;
  /// A tensor with an element for each line, or for each channel, as one that broadcasts to
  /// `with_sides`.
  TensorView spread(const TensorView& of_lines) const;
  /// A tensor with an element for each channel, repeated to one for each line; or an absent one.
  TensorView for_lines(const OptionalTensor& of_channels) const;
  /// For statistics, with an element for each line.
  Tensor temporary(Stream stream) const;

  void check_parameter(std::string_view name, const OptionalTensor& parameter) const;
  void check_options(const ChannelNormOptions& options) const;
  /// The output, and the statistics, which are to have these sizes.
  void check_results(const TensorView& output, const OptionalTensor& mean,
                     const OptionalTensor& rstd, const Dims& kept) const;
  void check_backward(const TensorView& grad_output, const OptionalTensor& weight,
                      const TensorView& mean, const TensorView& rstd, const Dims& kept,
                      const NormGradients& gradients) const;

  /// Moves the running statistics, if there are any, towards the lines' means and biased variances.
  void update_running(const ChannelNormOptions& options, const TensorView& means,
                      const TensorView& variances, Stream stream) const;
  /// (input - centres) * rstds * weight + bias.
  void normalise(const TensorView& centres, const TensorView& rstds, const OptionalTensor& weight,
                 const OptionalTensor& bias, const TensorView& output, Stream stream) const;
  /// Each line's sum of the gradients times the normalised inputs, and their plain sum.
  void sum_gradients(const TensorView& grad_output, const TensorView& centres,
                     const TensorView& rstds, const TensorView& stretches, const TensorView& drifts,
                     Stream stream) const;

  Checks check;
  TensorView x;
  /// Those along which a line runs.
  Dims dims;
  /// Of a tensor with an element for each line.
  Dims sizes;
  std::int64_t length = 1;
  DType real;
  /// Of the statistics that a forward pass hands to a backward pass.
  DType kept_type;

 private:
  TensorView input_;
};

/// Writes the weight's and the bias's gradients that are wanted, from sums for each line.
void finish_parameters(const TensorView& stretches, const TensorView& drifts,
                       const NormGradients& gradients, Stream stream);

/// For each line, the mean and the scale of its group of channels, or with no `groups` its own.
void find_statistics(const Channels& channels, std::optional<std::int64_t> groups,
                     const ChannelNormOptions& options, const TensorView& centres,
                     const TensorView& rstds, Stream stream);

/// The input's gradient is grad * rstd * weight + (input - centre) * slope + shift. This turns the
/// sums of `Channels::sum_gradients`, for lines of `length`, into each line's slope and shift.
void find_slopes(std::int64_t groups, std::int64_t length, const OptionalTensor& weight,
                 const TensorView& rstds, const TensorView& stretches, const TensorView& drifts,
                 const TensorView& slopes, const TensorView& shifts, Stream stream);

void check_groups(const Checks& check, const TensorView& input, std::int64_t groups);

}  // namespace tiletune::ops::channel_norms
