// Checks a convolution, and turns its three passes into correlations.

#include <numeric>

#include "ops/convolution/correlation.h"
#include "ops/fill.h"
#include "ops/shapes.h"

namespace tiletune {
namespace ops::convolving {
namespace {

// So that a coordinate fits an int in the kernels.
constexpr std::int64_t longest_side = 1 << 30;

/// For the height and the width. One side is the width.
std::array<Sweep, 2> sweeps_of(const Checks& check, const TensorView& weight,
                               const ConvolutionOptions& options) {
  const int dims = weight.rank() - 2;
  std::array<Sweep, 2> sweeps;
  for (int side = 0; side < dims; ++side) {
    const auto own = [&](std::string_view name, const Dims& list, std::int64_t least) {
      if ((list.size() != 1 && list.size() != dims) || std::ranges::min(list) < least ||
          std::ranges::max(list) > longest_side)
        check.fail("{} is {}, and must be one number or {}, each from {} to {}", name,
                   to_string(list), dims, least, longest_side);
      return list[side % list.size()];
    };
    Sweep& sweep = sweeps.at(2 - dims + side);
    sweep = {own("stride", options.stride, 1), -own("padding", options.padding, 0),
             own("dilation", options.dilation, 1)};
    if (!options.same_padding) continue;
    if (sweep.stride != 1)
      check.fail("stride is {}, and must be 1 with padding='same'", to_string(options.stride));
    sweep.origin = -(std::min(weight.size(2 + side) - 1, longest_side) * sweep.dilation / 2);
  }
  return sweeps;
}

/// As (batch, group, channel, height, width).
TensorView in_groups(TensorView x, int dims, std::int64_t groups) {
  if (x.rank() == dims + 1) x = unsqueezed(x, 0);
  if (dims == 1) x = unsqueezed(x, 2);
  const std::int64_t each = x.size(1) / groups;
  return x.as_strided(inserted(with(x.sizes(), 1, each), 1, groups),
                      inserted(x.strides(), 1, each * x.stride(1)));
}

Correlation correlation_of(const Checks& check, const TensorView& input, const TensorView& weight,
                           const TensorView& output, const ConvolutionOptions& options) {
  const int dims = weight.rank() - 2;
  const TensorView filters = dims == 1 ? unsqueezed(weight, 2) : weight;
  const std::int64_t each = filters.size(0) / options.groups;
  return {in_groups(input, dims, options.groups), in_groups(output, dims, options.groups),
          filters.as_strided(inserted(with(filters.sizes(), 0, each), 0, options.groups),
                             inserted(filters.strides(), 0, each * filters.stride(0))),
          sweeps_of(check, weight, options), options.allows_tf32};
}

/// A temporary with the sizes of `x` and its channels last.
struct ChannelsLast : TensorView {
  ChannelsLast(const Dims& sizes, const TensorView& like, Stream stream)
      : memory({sizes[0], sizes[3], sizes[4], sizes[1], sizes[2]}, like.dtype(), like.device(),
               stream) {
    TensorView::operator=(permuted(memory, {0, 3, 4, 1, 2}));
  }

  Tensor memory;
};

/// Each channel of each group as a group of its own.
TensorView as_groups(const TensorView& x, int dim) {
  return reshaped(x, with(with(x.sizes(), dim, x.size(dim) * x.size(dim + 1)), dim + 1, 1)).value();
}

/// Several filters for each channel are a depthwise convolution of an input whose channels repeat.
bool has_multiplier(const Correlation& c) {
  return c.filters.size(0) > 1 && c.filters.size(1) > 1 &&
         is_depthwise({c.input, c.output, narrowed(c.filters, 1, 0, 1), c.sweeps});
}

Correlation with_repeats(const Correlation& c, const TensorView& repeated_input) {
  return {as_groups(repeated_input, 1), as_groups(c.output, 1), as_groups(c.filters, 0), c.sweeps};
}

/// Calls `run(correlation)` for one whose groups are depthwise, or else dense.
void with_multiplier_undone(const Correlation& c, Stream stream, const auto& run) {
  if (!has_multiplier(c)) return run(c);
  const ChannelsLast repeated(with(c.input.sizes(), 2, c.filters.size(1)), c.input, stream);
  copy(c.input, repeated, stream);
  run(with_repeats(c, repeated));
}

void write_output(const Correlation& c, const OptionalTensor& bias, Stream stream) {
  const OptionalTensor by_group =
      bias ? reshaped(*bias, {c.filters.size(0), c.filters.size(1)}) : std::nullopt;
  is_depthwise(c) ? depthwise_output(c, by_group, stream) : dense_output(c, by_group, stream);
}

/// With a stride, the inputs of each phase (their coordinate modulo the stride) meet only some of
/// the taps. Taken backwards, those are a filter that sweeps over the output's gradient with a
/// stride of 1.
struct Phase {
  Phase(const Sweep& forward, std::int64_t filter_size, std::int64_t phase) {
    const std::int64_t common = std::gcd(forward.stride, forward.dilation);
    tap_step = forward.stride / common;
    const auto reach = [&](std::int64_t tap) {
      return phase - forward.origin - tap * forward.dilation;
    };
    for (last_tap = filter_size - 1; last_tap >= 0 && reach(last_tap) % forward.stride != 0;)
      --last_tap;
    taps = last_tap < 0 ? 0 : last_tap / tap_step + 1;
    sweep = {1, reach(last_tap) / forward.stride, forward.dilation / common};
  }

  std::int64_t taps, last_tap, tap_step;
  Sweep sweep;
};

/// `count` coordinates along `dim`, `step` apart.
TensorView sliced(const TensorView& x, int dim, std::int64_t first, std::int64_t step,
                  std::int64_t count) {
  return x.as_strided(with(x.sizes(), dim, count), with(x.strides(), dim, step * x.stride(dim)),
                      first * x.stride(dim));
}

/// `c.input` is the gradient to write.
void write_input_gradient(const Correlation& c, Stream stream) {
  if (has_multiplier(c)) {
    const ChannelsLast repeated(with(c.input.sizes(), 2, c.filters.size(1)), c.input, stream);
    write_input_gradient(with_repeats(c, repeated), stream);
    return sum(repeated, {2}, c.input, stream);
  }
  const auto phases = [&](int side) {
    return std::min(c.sweeps.at(side).stride, c.input.size(3 + side));
  };
  std::vector<Correlation> parts;
  bool leaves_gaps = false;
  for (std::int64_t n = 0; n < phases(0) * phases(1); ++n) {
    Correlation part{c.output, c.input, permuted(c.filters, {0, 2, 1, 3, 4}), {}, c.allows_tf32};
    for (const int side : {0, 1}) {
      const std::int64_t first = side == 0 ? n / phases(1) : n % phases(1);
      const std::int64_t stride = c.sweeps.at(side).stride;
      const Phase phase(c.sweeps.at(side), c.filters.size(3 + side), first);
      part.output = sliced(part.output, 3 + side, first, stride,
                           ceil_div(c.input.size(3 + side) - first, stride));
      part.filters =
          sliced(part.filters, 3 + side, std::max(phase.last_tap, 0L), -phase.tap_step, phase.taps);
      part.sweeps.at(side) = phase.sweep;
    }
    leaves_gaps |= part.filters.numel() == 0;
    if (part.filters.numel() > 0) parts.push_back(part);
  }
  if (leaves_gaps) fill(c.input, 0, stream);
  for (const Correlation& part : parts) write_output(part, {}, stream);
}

void check_bias(const Checks& check, std::string_view name, const OptionalTensor& bias,
                const TensorView& weight) {
  if (bias) check.is_like(name, *bias, weight.dtype(), {weight.size(0)});
}

}  // namespace

Dims sizes_of_output(const Checks& check, const TensorView& input, const TensorView& weight,
                     const ConvolutionOptions& options) {
  const int dims = weight.rank() - 2;
  if (dims < 1 || dims > 2 || input.rank() < dims + 1 || input.rank() > dims + 2) {
    check.fail(
        "input has sizes {} and weight {}; they must be (batch, channels, sides...), or lack the "
        "batch, and "
        "(outputs, channels of a group, sides...), with one side or two",
        to_string(input.sizes()), to_string(weight.sizes()));
  }
  check.is_float("input", input);
  if (weight.dtype() != input.dtype())
    check.fail("input is {} and weight {}, and they must have one type", name_of(input.dtype()),
               name_of(weight.dtype()));
  const std::int64_t groups = options.groups;
  const std::int64_t channels = input.size(-dims - 1);
  if (groups < 1 || weight.size(0) < groups || weight.size(0) % groups != 0)
    check.fail("groups is {}, and must divide the outputs of weight, which has sizes {}", groups,
               to_string(weight.sizes()));
  if (channels != groups * weight.size(1)) {
    check.fail("input has {} channels, and {} groups of a weight of sizes {} need {}", channels,
               groups, to_string(weight.sizes()), groups * weight.size(1));
  }

  const std::array<Sweep, 2> sweeps = sweeps_of(check, weight, options);
  Dims sizes = with(input.sizes(), input.rank() - dims - 1, weight.size(0));
  for (int from_end = 1; from_end <= dims; ++from_end) {
    const Sweep& sweep = sweeps.at(2 - from_end);
    const std::int64_t taps = weight.size(-from_end);
    std::int64_t& size = sizes[sizes.size() - from_end];
    const std::int64_t padded = size - 2 * sweep.origin;
    if (std::max(padded, taps) > longest_side)
      check.fail("a padded side has {} elements, and the limit is {}", std::max(padded, taps),
                 longest_side);
    const std::int64_t span = (taps - 1) * sweep.dilation + 1;
    if (taps == 0 || (!options.same_padding && span > padded))
      check.fail("a side has {} elements with its padding, and the filter of weight, {}, spans {}",
                 padded, to_string(weight.sizes()), span);
    if (!options.same_padding) size = (padded - span) / sweep.stride + 1;
  }
  return sizes;
}

}  // namespace ops::convolving

Dims convolved_sizes(const Dims& input_sizes, const Dims& weight_sizes,
                     const ConvolutionOptions& options) {
  return ops::convolving::sizes_of_output(ops::Checks("convolved_sizes"),
                                          {nullptr, DType::float32, input_sizes},
                                          {nullptr, DType::float32, weight_sizes}, options);
}

void convolution(const TensorView& input, const TensorView& weight, const OptionalTensor& bias,
                 const ConvolutionOptions& options, const TensorView& output, Stream stream) {
  using namespace ops::convolving;
  constexpr ops::Checks check("convolution");
  check.is_like("output", output, input.dtype(), sizes_of_output(check, input, weight, options));
  check_bias(check, "bias", bias, weight);
  check.is_apart("output", output,
                 {{"input", input}, {"weight", weight}, {"bias", bias.value_or(weight)}});
  if (output.numel() == 0) return;
  const Correlation whole = correlation_of(check, input, weight, output, options);
  if (input.numel() == 0) {
    return bias ? copy(ops::reshaped(*bias, {options.groups, whole.output.size(2), 1, 1}).value(),
                       whole.output, stream)
                : ops::fill(output, 0, stream);
  }
  with_multiplier_undone(whole, stream,
                         [&](const Correlation& c) { write_output(c, bias, stream); });
}

void convolution_backward(const TensorView& grad_output, const TensorView& input,
                          const TensorView& weight, const ConvolutionOptions& options,
                          const LinearGradients& gradients, Stream stream) {
  using namespace ops::convolving;
  constexpr ops::Checks check("convolution_backward");
  check.is_like("grad_output", grad_output, input.dtype(),
                sizes_of_output(check, input, weight, options));
  if (gradients.input) check.matches_input("gradients.input", *gradients.input, input);
  if (gradients.weight)
    check.is_like("gradients.weight", *gradients.weight, weight.dtype(), weight.sizes());
  check_bias(check, "gradients.bias", gradients.bias, weight);
  for (const OptionalTensor& gradient : {gradients.input, gradients.weight, gradients.bias}) {
    if (gradient)
      check.is_apart("a gradient", *gradient,
                     {{"grad_output", grad_output}, {"input", input}, {"weight", weight}});
  }

  if (gradients.bias)
    sum(in_groups(grad_output, weight.rank() - 2, 1), {0, 1, 3, 4}, *gradients.bias, stream);
  if (grad_output.numel() == 0 || input.numel() == 0) {
    for (const OptionalTensor& gradient : {gradients.input, gradients.weight}) {
      if (gradient) ops::fill(*gradient, 0, stream);
    }
    return;
  }
  if (gradients.input)
    write_input_gradient(correlation_of(check, *gradients.input, weight, grad_output, options),
                         stream);
  if (!gradients.weight) return;
  with_multiplier_undone(correlation_of(check, input, *gradients.weight, grad_output, options),
                         stream, [&](const Correlation& c) {
                           is_depthwise(c) ? depthwise_filters(c, stream)
                                           : dense_filters(c, stream);
                         });
}

}  // namespace tiletune
