// batch_norm and instance_norm, which differ in whether a line runs through the batch.

#include <cmath>

#include "ops/channel_norms/channels.h"
#include "ops/fill.h"
#include "ops/lines/arrangement.h"
#include "ops/lines/built_in.h"

namespace tiletune {
namespace ops::channel_norms {
namespace {

void forward(const Channels& channels, const ChannelNormOptions& options, const TensorView& output,
             const OptionalTensor& mean, const OptionalTensor& rstd, Stream stream) {
  channels.check_options(options);
  channels.check_results(output, mean, rstd, channels.sizes);
  std::optional<Tensor> own_means;
  std::optional<Tensor> own_rstds;
  const TensorView means = mean ? *mean : own_means.emplace(channels.temporary(stream));
  const TensorView rstds = rstd ? *rstd : own_rstds.emplace(channels.temporary(stream));
  if (!options.training) {
    const auto wide = [&](auto cast_to) {
      assign({means, rstds},
             std::tuple(cast_to(options.running_mean.value()),
                        rsqrt(cast_to(options.running_var.value()) + options.eps)),
             stream);
    };
    channels.real == DType::float64
        ? wide([](const TensorView& x) { return cast<DType::float64>(x); })
        : wide([](const TensorView& x) { return cast<DType::float32>(x); });
    return channels.normalise(means, rstds, options.weight, options.bias, output, stream);
  }
  if (output.numel() == 0) {
    fill(means, 0, stream);
    return fill(rstds, 0, stream);
  }

  static const LineKernel& kernel =
      lines::built_in("channel_norm", "channel_norm.cuh", "channel_norm",
                      {.work = LineWork::map, .per_line = {2, 3, 4, 5, 6}, .summary_size = 3});
  const Tensor variances = channels.temporary(stream);
  kernel(stream, channels.dims, in(channels.x), out(channels.with_sides(output)),
         in(channels.for_lines(options.weight)), in(channels.for_lines(options.bias)), out(means),
         out(variances), out(rstds), options.eps);
  channels.update_running(options, means, variances, stream);
}

void backward(const Channels& channels, const TensorView& grad_output, const OptionalTensor& weight,
              const TensorView& mean, const TensorView& rstd, bool training,
              const NormGradients& gradients, Stream stream) {
  channels.check_backward(grad_output, weight, mean, rstd, channels.sizes, gradients);
  if (grad_output.numel() == 0) {
    for (const OptionalTensor& gradient : {gradients.weight, gradients.bias}) {
      if (gradient) fill(*gradient, 0, stream);
    }
    return;
  }
  // A sample's own sums are added up afterwards.
  const bool has_parts = channels.sizes.size() == 2;
  std::optional<Tensor> stretch_parts;
  std::optional<Tensor> drift_parts;
  const auto sums_for = [&](const OptionalTensor& gradient,
                            std::optional<Tensor>& parts) -> TensorView {
    return !gradient   ? lines::absent()
           : has_parts ? parts.emplace(channels.temporary(stream))
                       : *gradient;
  };
  const TensorView stretches = sums_for(gradients.weight, stretch_parts);
  const TensorView drifts = sums_for(gradients.bias, drift_parts);

  if (gradients.input) {
    static const LineKernel& kernel = lines::built_in(
        "channel_norm_backward", "channel_norm.cuh", "channel_norm_backward",
        {.work = LineWork::map, .per_line = {3, 4, 5, 6, 7}, .summary_size = 2, .tiles_held = 2});
    kernel(stream, channels.dims, in(channels.x), in(channels.with_sides(grad_output)),
           out(channels.with_sides(*gradients.input)), in(channels.for_lines(weight)), in(mean),
           in(rstd), out(stretches), out(drifts), training);
  } else if (gradients.weight || gradients.bias) {
    channels.sum_gradients(grad_output, mean, rstd, stretches, drifts, stream);
  }
  if (has_parts) finish_parameters(stretches, drifts, gradients, stream);
}

}  // namespace
}  // namespace ops::channel_norms

void batch_norm(const TensorView& input, const ChannelNormOptions& options,
                const TensorView& output, const OptionalTensor& mean, const OptionalTensor& rstd,
                Stream stream) {
  ops::channel_norms::forward({ops::Checks("batch_norm"), input, true}, options, output, mean, rstd,
                              stream);
}

void instance_norm(const TensorView& input, const ChannelNormOptions& options,
                   const TensorView& output, const OptionalTensor& mean, const OptionalTensor& rstd,
                   Stream stream) {
  ops::channel_norms::forward({ops::Checks("instance_norm"), input, false}, options, output, mean,
                              rstd, stream);
}

void batch_norm_backward(const TensorView& grad_output, const TensorView& input,
                         const OptionalTensor& weight, const TensorView& mean,
                         const TensorView& rstd, bool training, const NormGradients& gradients,
                         Stream stream) {
  ops::channel_norms::backward({ops::Checks("batch_norm_backward"), input, true}, grad_output,
                               weight, mean, rstd, training, gradients, stream);
}

void instance_norm_backward(const TensorView& grad_output, const TensorView& input,
                            const OptionalTensor& weight, const TensorView& mean,
                            const TensorView& rstd, bool training, const NormGradients& gradients,
                            Stream stream) {
  ops::channel_norms::backward({ops::Checks("instance_norm_backward"), input, false}, grad_output,
                               weight, mean, rstd, training, gradients, stream);
}

}  // namespace tiletune
