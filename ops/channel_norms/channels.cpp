#include "ops/channel_norms/channels.h"

#include "ops/elementwise/symbol.h"
#include "ops/lines/built_in.h"
#include "ops/reduced_dims.h"
#include "ops/shapes.h"

namespace tiletune::ops::channel_norms {

Channels::Channels(const Checks& checks, const TensorView& input, bool spans_batch)
    : check(checks), real(statistics_type(input.dtype())), kept_type(real), input_(input) {
  check.is_float("input", input);
  if (input.rank() < 2)
    check.fail("input has sizes {}, and needs a batch and channels", to_string(input.sizes()));
  x = with_sides(input);
  for (int dim = 0; dim < x.rank(); ++dim) {
    const bool is_along = dim > 1 || (dim == 0 && spans_batch);
    is_along ? dims.push_back(dim) : sizes.push_back(x.size(dim));
    length *= is_along ? x.size(dim) : 1;
  }
}

TensorView Channels::with_sides(const TensorView& like_input) const {
  return like_input.rank() == 2 ? unsqueezed(like_input, 2) : like_input;
}

TensorView Channels::spread(const TensorView& of_lines) const {
  TensorView view = of_lines;
  for (int dim = 2; dim < x.rank(); ++dim) view = unsqueezed(view, view.rank());
  return view;
}

TensorView Channels::for_lines(const OptionalTensor& of_channels) const {
  if (!of_channels) return lines::absent();
  return sizes.size() == 1 ? *of_channels
                           : of_channels->as_strided(sizes, {0, of_channels->stride(0)});
}

Tensor Channels::temporary(Stream stream) const { return Tensor(sizes, real, x.device(), stream); }

void Channels::check_parameter(std::string_view name, const OptionalTensor& parameter) const {
  if (!parameter) return;
  check.is_float(name, *parameter);
  check.has_sizes(name, *parameter, {x.size(1)});
}

void Channels::check_options(const ChannelNormOptions& options) const {
  check_parameter("weight", options.weight);
  check_parameter("bias", options.bias);
  check_parameter("running_mean", options.running_mean);
  check_parameter("running_var", options.running_var);
  if (options.running_mean.has_value() != options.running_var.has_value() ||
      (!options.training && !options.running_mean))
    check.fail("it needs both running_mean and running_var, or in training neither");
  if (options.training && length == 1)
    check.fail("input has sizes {}, and training needs more than one value for each mean",
               to_string(input_.sizes()));
  if (!(options.eps >= 0)) check.fail("eps is {}, and must not be negative", options.eps);
}

void Channels::check_results(const TensorView& output, const OptionalTensor& mean,
                             const OptionalTensor& rstd, const Dims& kept) const {
  check.matches_input("output", output, input_);
  check.is_apart("output", output, {{"input", input_}});
  for (const auto& [name, statistic] : {std::pair("mean", mean), {"rstd", rstd}}) {
    if (!statistic) continue;
    check.is_like(name, *statistic, kept_type, kept);
    check.is_apart(name, *statistic, {{"input", input_}, {"output", output}});
  }
}

void Channels::check_backward(const TensorView& grad_output, const OptionalTensor& weight,
                              const TensorView& mean, const TensorView& rstd, const Dims& kept,
                              const NormGradients& gradients) const {
  check.is_float("grad_output", grad_output);
  check.has_sizes("grad_output", grad_output, input_.sizes());
  check_parameter("weight", weight);
  check.is_like("mean", mean, kept_type, kept);
  check.is_like("rstd", rstd, kept_type, kept);
  check_parameter("gradients.weight", gradients.weight);
  check_parameter("gradients.bias", gradients.bias);
  if (gradients.input) check.matches_input("gradients.input", *gradients.input, input_);
  for (const OptionalTensor& gradient : {gradients.input, gradients.weight, gradients.bias}) {
    if (gradient)
      check.is_apart(
          "a gradient", *gradient,
          {{"input", input_}, {"grad_output", grad_output}, {"mean", mean}, {"rstd", rstd}});
  }
}

void Channels::update_running(const ChannelNormOptions& options, const TensorView& means,
                              const TensorView& variances, Stream stream) const {
  if (!options.running_mean || !options.running_var) return;
  const double share = options.momentum;
  const double unbiased_share =
      share * static_cast<double>(length) / static_cast<double>(length - 1);
  const auto update = [&](const TensorView& mean, const TensorView& variance, const auto& own_mean,
                          const auto& own_variance) {
    assign({mean, variance},
           std::tuple(mean * (1 - share) + own_mean * share,
                      variance * (1 - share) + own_variance * unbiased_share),
           stream);
  };
  if (sizes.size() == 1)
    return update(*options.running_mean, *options.running_var, means, variances);
  const Tensor averages({2, x.size(1)}, real, x.device(), stream);
  mean(means, {0}, selected(averages, 0), stream);
  mean(variances, {0}, selected(averages, 1), stream);
  update(*options.running_mean, *options.running_var, selected(averages, 0), selected(averages, 1));
}

void Channels::normalise(const TensorView& centres, const TensorView& rstds,
                         const OptionalTensor& weight, const OptionalTensor& bias,
                         const TensorView& output, Stream stream) const {
  static const detail::Fused& fused = *[] {
    symbolic::GraphBuilder builder(5);
    const auto input = [&](int number) { return symbolic::Symbol(builder, number); };
    const symbolic::Symbol y = (input(0) - input(1)) * (input(2) * input(3)) + input(4);
    return new detail::Fused("normalise", builder.finish({0, 1, 2, 3, 4}, {y.value}));
  }();
  const std::array views{spread(centres), spread(rstds), spread(weight.value_or(rstds)),
                         spread(bias.value_or(rstds))};
  fused(std::array<Value, 5>{x, views[0], views[1], weight ? Value(views[2]) : 1,
                             bias ? Value(views[3]) : -0.0},
        std::array{with_sides(output)}, stream);
}

void Channels::sum_gradients(const TensorView& grad_output, const TensorView& centres,
                             const TensorView& rstds, const TensorView& stretches,
                             const TensorView& drifts, Stream stream) const {
  static const LineKernel& kernel = lines::built_in(
      "channel_sums", "channel_norm.cuh", "channel_sums",
      {.work = LineWork::reduce, .per_line = {2, 3, 4, 5}, .summary_size = 2, .tiles_held = 2});
  kernel(stream, dims, in(x), in(with_sides(grad_output)), in(centres), in(rstds), out(stretches),
         out(drifts));
}

void finish_parameters(const TensorView& stretches, const TensorView& drifts,
                       const NormGradients& gradients, Stream stream) {
  if (gradients.weight && gradients.bias && stretches.rank() == 2 && stretches.numel() > 0) {
    return assign({unsqueezed(*gradients.weight, 1), unsqueezed(*gradients.bias, 1)},
                  std::tuple(row_sum(transposed(stretches)), row_sum(transposed(drifts))), stream);
  }
  for (const auto& [sums, gradient] :
       {std::pair(stretches, gradients.weight), {drifts, gradients.bias}}) {
    // `sum` would round each term to the gradient's type.
    if (gradient && sums.rank() == 2)
      assign(unsqueezed(*gradient, 1), row_sum(transposed(sums)), stream);
    if (gradient && sums.rank() == 1) copy(sums, *gradient, stream);
  }
}

}  // namespace tiletune::ops::channel_norms
