// cross_entropy and nll_loss.

#include "ops/lines/arrangement.h"
#include "ops/losses/samples.h"
#include "ops/shapes.h"

namespace tiletune {
namespace {

using ops::lines::absent;

/// Runs `find_terms(losses, counts)` on tensors with an element for each sample, and reduces those.
void compute_loss(const ops::Samples& samples, const TensorView& input, const TensorView& output,
                  const OptionalTensor& total_weight, Stream stream, const auto& find_terms) {
  samples.check_result("output", output);
  samples.check_apart("output", output);
  samples.check.is_apart("output", output, {{"input", input}});
  if (total_weight) samples.check_scalar("total_weight", *total_weight);
  const Tensor terms(ops::inserted(samples.sizes, 0, 2), samples.real, input.device(), stream);
  const TensorView losses =
      samples.options.reduction == Reduction::none ? output : ops::selected(terms, 0);
  if (terms.numel() > 0) find_terms(losses, ops::selected(terms, 1));
  samples.reduce(losses, ops::selected(terms, 1), output, total_weight, stream);
}

/// What a sample's gradient is divided by.
TensorView divisor_of(const ops::Samples& samples, const OptionalTensor& total_weight) {
  if (samples.options.reduction != Reduction::mean) return absent();
  if (!total_weight) samples.check.fail("the gradient of a mean needs total_weight");
  samples.check_scalar("total_weight", *total_weight);
  return *total_weight;
}

}  // namespace

void cross_entropy(const TensorView& input, const TensorView& target, const LossOptions& options,
                   const TensorView& output, const LossStatistics& statistics, Stream stream) {
  const ops::Samples samples(ops::Checks("cross_entropy"), input, target, options, true);
  const Dims sizes = ops::inserted(samples.sizes, 0, 3);
  samples.check_statistic("of_lines", statistics.of_lines, sizes);
  std::optional<Tensor> unwanted;
  const TensorView of_lines = statistics.of_lines
                                  ? *statistics.of_lines
                                  : unwanted.emplace(sizes, samples.real, input.device(), stream);
  compute_loss(samples, input, output, statistics.total_weight, stream,
               [&](const TensorView& losses, const TensorView& counts) {
                 ops::cross_entropy_terms(samples, input, losses, counts, of_lines, stream);
               });
}

void cross_entropy_backward(const TensorView& grad_output, const TensorView& input,
                            const TensorView& target, const LossOptions& options,
                            const LossStatistics& statistics, const TensorView& grad_input,
                            const OptionalTensor& grad_target, Stream stream) {
  constexpr ops::Checks check("cross_entropy_backward");
  const ops::Samples samples(check, input, target, options, true);
  samples.check_result("grad_output", grad_output);
  if (!statistics.of_lines) check.fail("it needs the forward pass's statistics");
  samples.check_statistic("of_lines", statistics.of_lines, ops::inserted(samples.sizes, 0, 3));
  check.matches_input("grad_input", grad_input, input);
  check.is_apart_or_same(grad_input, "input", input);
  samples.check_apart("grad_input", grad_input);
  if (grad_target) {
    if (!is_floating(target.dtype())) check.fail("a target of classes has no gradient");
    check.is_like("grad_target", *grad_target, target.dtype(), target.sizes());
    check.is_apart("grad_target", *grad_target, {{"input", input}, {"grad_input", grad_input}});
    samples.check_apart("grad_target", *grad_target);
  }
  ops::loss_gradient(samples, input, *statistics.of_lines, grad_output,
                     divisor_of(samples, statistics.total_weight), grad_input,
                     grad_target.value_or(absent()), stream);
}

void nll_loss(const TensorView& input, const TensorView& target, const LossOptions& options,
              const TensorView& output, const OptionalTensor& total_weight, Stream stream) {
  const ops::Samples samples(ops::Checks("nll_loss"), input, target, options, false);
  static const Kernel& kernel = *new Kernel(
      {.name = "nll_loss",
       .source = "#include <tiletune/cross_entropy.cuh>",
       .options = {"--minimal"},
       .entry = "tiletune::lines::nll_loss",
       .space = {{"threads", {128, 256}}},
       .grid = [](const Config& c, const Problem& p) { return ceil_div(p.numel(2), c["threads"]); },
       .borrow = true});
  const auto classes_last = [&](const Dims& dims) {
    return ops::inserted(ops::without(dims, samples.dim), dims.size() - 1, dims[samples.dim]);
  };
  compute_loss(
      samples, input, output, total_weight, stream,
      [&](const TensorView& losses, const TensorView& counts) {
        kernel(stream,
               in(input.as_strided(classes_last(input.sizes()), classes_last(input.strides()))),
               in(options.weight.value_or(absent())), in(samples.classes), out(losses), out(counts),
               options.ignore_index);
      });
}

void nll_loss_backward(const TensorView& grad_output, const TensorView& target,
                       const LossOptions& options, const TensorView& total_weight,
                       const TensorView& grad_input, Stream stream) {
  const ops::Samples samples(ops::Checks("nll_loss_backward"), grad_input, target, options, false);
  samples.check_result("grad_output", grad_output);
  samples.check_apart("grad_input", grad_input);
  samples.check.is_apart("grad_input", grad_input, {{"grad_output", grad_output}});
  ops::loss_gradient(samples, absent(), absent(), grad_output, divisor_of(samples, total_weight),
                     grad_input, absent(), stream);
}

}  // namespace tiletune
