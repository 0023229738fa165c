// group_norm. A group of a channels-last tensor is a few neighbours in each of many rows, which no
// tile reads well. So each channel is summed by itself, a tiny kernel joins the channels of a
// group, and an elementwise one does the rest. `fuse` takes the same steps, with its own last one.
// Images that are small enough take the shorter way of slabs.h instead.

#include "ops/channel_norms/channels.h"
#include "ops/channel_norms/slabs.h"
#include "ops/elementwise/symbol.h"
#include "ops/fill.h"
#include "ops/shapes.h"
#include "tiletune/statistics.h"

namespace tiletune {
namespace ops::channel_norms {
namespace {

using symbolic::Symbol;

/// With its last dimension, the channels, cut into rows of a group each.
TensorView in_groups(const TensorView& x, std::int64_t groups) {
  const int last = x.rank() - 1;
  return reshaped(x, inserted(with(x.sizes(), last, x.size(last) / groups), last, groups)).value();
}

template <int Count>
std::array<TensorView, Count> unstacked(const TensorView& stack) {
  std::array<TensorView, Count> parts;
  for (int i = 0; i < Count; ++i) parts.at(i) = selected(stack, i);
  return parts;
}

Symbol group_mean(const Symbol& x) { return symbolic::apply("mean", {x}, 1); }

/// Each channel's, from its group's. `of_groups` is (batch, groups).
TensorView repeated_in_groups(const TensorView& of_groups, std::int64_t channels) {
  return of_groups.as_strided({of_groups.size(0), of_groups.size(1), channels / of_groups.size(1)},
                              {of_groups.stride(0), of_groups.stride(1), 0});
}

}  // namespace

void check_groups(const Checks& check, const TensorView& input, std::int64_t groups) {
  if (input.rank() < 2 || groups < 1 || input.size(1) % groups != 0)
    check.fail("input has sizes {}, and needs channels that num_groups, {}, divides",
               to_string(input.sizes()), groups);
}

void find_statistics(const Channels& channels, std::optional<std::int64_t> groups,
                     const ChannelNormOptions& options, const TensorView& centres,
                     const TensorView& rstds, Stream stream) {
  const Tensor variances = channels.temporary(stream);
  if (!groups) {
    var(channels.x, channels.dims, 0, variances, centres, stream);
    assign(rstds, rsqrt(variances + options.eps), stream);
    return channels.update_running(options, centres, variances, stream);
  }
  static const detail::Fused& join = *[] {
    symbolic::GraphBuilder builder(3);
    const Symbol means(builder, 0);
    const Symbol centre = group_mean(means);
    const Symbol variance = group_mean(Symbol(builder, 1) + (means - centre) * (means - centre));
    const auto for_each_channel = [&](const Symbol& x) {
      return symbolic::apply("spread_like", {x, means}, 1).value;
    };
    return new detail::Fused(
        "group_statistics",
        builder.finish({0, 1, 2}, {for_each_channel(centre), for_each_channel(symbolic::rsqrt(
                                                                 variance + Symbol(builder, 2)))}));
  }();
  const Tensor means = channels.temporary(stream);
  var(channels.x, channels.dims, 0, variances, means, stream);
  const std::array rows{in_groups(means, *groups), in_groups(variances, *groups)};
  join(std::array<Value, 3>{rows[0], rows[1], options.eps},
       std::array{in_groups(centres, *groups), in_groups(rstds, *groups)}, stream);
}

void find_slopes(std::int64_t groups, std::int64_t length, const OptionalTensor& weight,
                 const TensorView& rstds, const TensorView& stretches, const TensorView& drifts,
                 const TensorView& slopes, const TensorView& shifts, Stream stream) {
  static const detail::Fused& join = *[] {
    symbolic::GraphBuilder builder(5);
    const auto input = [&](int number) { return Symbol(builder, number); };
    const auto pull = [&](int sums) {
      return -input(0) * group_mean(input(sums) * input(3)) * input(4);
    };
    return new detail::Fused(
        "group_slopes",
        builder.finish({0, 1, 2, 3, 4}, {(input(0) * pull(1)).value, pull(2).value}));
  }();
  const std::array rows{in_groups(rstds, groups), in_groups(stretches, groups),
                        in_groups(drifts, groups), in_groups(weight.value_or(rstds), groups)};
  join(std::array<Value, 5>{rows[0], rows[1], rows[2], weight ? Value(rows[3]) : 1,
                            1 / static_cast<double>(length)},
       std::array{in_groups(slopes, groups), in_groups(shifts, groups)}, stream);
}

}  // namespace ops::channel_norms

void group_norm(const TensorView& input, std::int64_t groups, const OptionalTensor& weight,
                const OptionalTensor& bias, double eps, const TensorView& output,
                const OptionalTensor& mean, const OptionalTensor& rstd, Stream stream) {
  using namespace ops::channel_norms;
  Channels channels(ops::Checks("group_norm"), input, false);
  if (mean && mean->dtype() == input.dtype()) channels.kept_type = input.dtype();
  check_groups(channels.check, input, groups);
  channels.check_parameter("weight", weight);
  channels.check_parameter("bias", bias);
  channels.check_results(output, mean, rstd, {input.size(0), groups});
  if (input.numel() == 0) {
    for (const OptionalTensor& statistic : {mean, rstd}) {
      if (statistic) ops::fill(*statistic, 0, stream);
    }
    return;
  }
  if (normalise_in_slabs(input, groups, weight, bias, eps, output, mean, rstd, stream)) return;
  const Tensor centres = channels.temporary(stream);
  const Tensor rstds = channels.temporary(stream);
  find_statistics(channels, groups, {.eps = eps}, centres, rstds, stream);
  channels.normalise(centres, rstds, weight, bias, output, stream);
  const TensorView first_centres = ops::selected(in_groups(centres, groups), 2, 0);
  const TensorView first_rstds = ops::selected(in_groups(rstds, groups), 2, 0);
  if (mean && rstd)
    return assign({*mean, *rstd}, std::tuple(first_centres * 1, first_rstds * 1), stream);
  if (mean) copy(first_centres, *mean, stream);
  if (rstd) copy(first_rstds, *rstd, stream);
}

void group_norm_backward(const TensorView& grad_output, const TensorView& input,
                         const OptionalTensor& weight, const TensorView& mean,
                         const TensorView& rstd, const NormGradients& gradients, Stream stream) {
  using namespace ops::channel_norms;
  Channels channels(ops::Checks("group_norm_backward"), input, false);
  if (mean.dtype() == input.dtype()) channels.kept_type = input.dtype();
  const std::int64_t groups = mean.rank() == 2 ? mean.size(1) : 1;
  check_groups(channels.check, input, groups);
  channels.check_backward(grad_output, weight, mean, rstd, {input.size(0), groups}, gradients);
  if (input.numel() == 0) {
    for (const OptionalTensor& gradient : {gradients.weight, gradients.bias}) {
      if (gradient) ops::fill(*gradient, 0, stream);
    }
    return;
  }
  const Tensor sums(ops::inserted(channels.sizes, 0, 2), channels.real, input.device(), stream);
  const auto [stretches, drifts] = unstacked<2>(sums);
  if (gradients.input && find_gradients_in_slabs(grad_output, input, weight, mean, rstd,
                                                 *gradients.input, stretches, drifts, stream))
    return finish_parameters(stretches, drifts, gradients, stream);

  const Tensor memory(ops::inserted(channels.sizes, 0, 4), channels.real, input.device(), stream);
  const auto [centres, rstds, slopes, shifts] = unstacked<4>(memory);
  assign({in_groups(centres, groups), in_groups(rstds, groups)},
         std::tuple(repeated_in_groups(mean, input.size(1)) * 1,
                    repeated_in_groups(rstd, input.size(1)) * 1),
         stream);
  channels.sum_gradients(grad_output, centres, rstds, stretches, drifts, stream);
  finish_parameters(stretches, drifts, gradients, stream);
  if (!gradients.input) return;

  find_slopes(groups, channels.length, weight, rstds, stretches, drifts, slopes, shifts, stream);
  const auto write = [&](const auto& gain) {
    assign(channels.with_sides(gradients.input.value()),
           channels.with_sides(grad_output) * gain +
               (channels.x - channels.spread(centres)) * channels.spread(slopes) +
               channels.spread(shifts),
           stream);
  };
  weight ? write(channels.spread(rstds) * channels.spread(*weight)) : write(channels.spread(rstds));
}

}  // namespace tiletune
