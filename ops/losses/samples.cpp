#include "ops/losses/samples.h"

#include <cmath>

#include "ops/elementwise/iteration.h"
#include "ops/fill.h"
#include "ops/lines/built_in.h"
#include "ops/lines/call.h"
#include "ops/lines/plans.h"
#include "ops/shapes.h"

namespace tiletune::ops {
namespace {

constexpr std::string_view loss_header = "cross_entropy.cuh";

template <bool Smooths>
const LineKernel& terms_kernel() {
  static const LineKernel& kernel = lines::built_in("cross_entropy", loss_header, "cross_entropy",
                                                    {.work = LineWork::reduce,
                                                     .per_line = {3, 4, 5, 6, 7, 8},
                                                     .summary_size = 4,
                                                     .constants = {{"smooths", Smooths}}});
  return kernel;
}

template <bool Smooths>
const Kernel& gradient_kernel() {
  static const Kernel& kernel = *new Kernel(
      {.name = "cross_entropy_backward",
       .source = fmt::format("#include <tiletune/{}>\n// Smooths: {}", loss_header, Smooths),
       .options = {"--minimal"},
       .algorithms = lines::algorithms_for(
           "tiletune::lines::loss_backward",
           {{.constants = {{"smooths", Smooths}}}, lines::PassSpec{.registers = Smooths ? 2 : 1}}),
       .borrow = true});
  return kernel;
}

}  // namespace

Dims sample_sizes(const Checks& check, const TensorView& logits) {
  if (logits.rank() == 0) check.fail("input has no dimension for the classes");
  return without(logits.sizes(), class_dim(logits.rank()));
}

Samples::Samples(const Checks& checks, const TensorView& logits, const TensorView& target,
                 const LossOptions& given, bool takes_probabilities)
    : check(checks),
      options(given),
      dim(class_dim(logits.rank())),
      sizes(sample_sizes(check, logits)),
      real(loss_statistic_type(logits.dtype())),
      classes(lines::absent()),
      probabilities(classes),
      weights(classes) {
  check.is_float("input", logits);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= (takes_probabilities ? 1 : 0)))
    check.fail("label_smoothing is {}, and must be from 0 to 1", options.label_smoothing);
  if (logits.size(dim) == 0 && TensorView(nullptr, real, sizes).numel() > 0)
    check.fail("input has sizes {}, and so no classes", to_string(logits.sizes()));

  if (takes_probabilities && is_floating(target.dtype())) {
    check.is_float("target", target);
    check.has_sizes("a target of probabilities", target, logits.sizes());
    if (options.ignore_index >= 0) check.fail("ignore_index is only for a target of classes");
    probabilities = target;
  } else {
    if (target.dtype() != DType::int64 && target.dtype() != DType::uint8)
      check.fail("target is {}, and must be int64 to hold classes", name_of(target.dtype()));
    // The target of a vector may be a vector of one element.
    classes = sizes.empty() && target.sizes() == Dims{1} ? selected(target, 0) : target;
    check.has_sizes("target", classes, sizes);
  }
  if (options.weight) {
    check.is_float("weight", *options.weight);
    check.has_sizes("weight", *options.weight, {logits.size(dim)});
    weights = *options.weight;
    while (weights.rank() < logits.rank() - dim) weights = unsqueezed(weights, weights.rank());
  }
}

void Samples::check_result(std::string_view name, const TensorView& tensor) const {
  check.is_float(name, tensor);
  check.has_sizes(name, tensor, options.reduction == Reduction::none ? sizes : Dims{});
}

void Samples::check_scalar(std::string_view name, const TensorView& tensor) const {
  check.is_float(name, tensor);
  check.has_sizes(name, tensor, {});
}

void Samples::check_apart(std::string_view name, const TensorView& output) const {
  check.is_apart(name, output,
                 {{"target", classes}, {"target", probabilities}, {"weight", weights}});
}

void Samples::check_statistic(std::string_view name, const OptionalTensor& tensor,
                              const Dims& own) const {
  if (tensor) check.is_like(name, *tensor, real, own);
}

void Samples::reduce(const TensorView& losses, const TensorView& counts, const TensorView& output,
                     const OptionalTensor& total_weight, Stream stream) const {
  const bool is_mean = options.reduction == Reduction::mean;
  if (options.reduction == Reduction::none || losses.numel() == 0) {
    if (options.reduction != Reduction::none) fill(output, is_mean ? NAN : 0, stream);
    if (total_weight) fill(*total_weight, 0, stream);
    return;
  }
  static const LineKernel& kernel = lines::built_in(
      "total_loss", loss_header, "total_loss",
      {.work = LineWork::reduce, .per_line = {2, 3}, .summary_size = 2, .tiles_held = 2});
  kernel(stream, {0}, in(losses.flattened()), in(counts.flattened()), out(output),
         out(total_weight.value_or(lines::absent())), is_mean);
}

void cross_entropy_terms(const Samples& samples, const TensorView& input, const TensorView& losses,
                         const TensorView& counts, const TensorView& of_lines, Stream stream) {
  const double smoothing = samples.options.label_smoothing;
  (smoothing > 0 ? terms_kernel<true>() : terms_kernel<false>())(
      stream, {samples.dim}, in(input), in(samples.weights), in(samples.probabilities),
      in(samples.classes), out(losses), out(counts), out(selected(of_lines, 0)),
      out(selected(of_lines, 1)), out(selected(of_lines, 2)), samples.options.ignore_index,
      smoothing);
}

void loss_gradient(const Samples& samples, const TensorView& input, const TensorView& of_lines,
                   const TensorView& grad_losses, const TensorView& total_weight,
                   const TensorView& grad_input, const TensorView& grad_target, Stream stream) {
  const auto for_each_sample = [&](const TensorView& tensor) {
    return in(lines::is_absent(tensor) ? tensor : broadcast_to(tensor, samples.sizes));
  };
  const auto statistic = [&](int n) {
    return in(lines::is_absent(of_lines) ? of_lines : selected(of_lines, n));
  };
  const double smoothing = samples.options.label_smoothing;
  const std::array<Argument, 13> arguments{out(grad_input),
                                           in(input),
                                           in(samples.weights),
                                           in(samples.probabilities),
                                           out(grad_target),
                                           in(samples.classes),
                                           for_each_sample(grad_losses),
                                           for_each_sample(total_weight),
                                           statistic(0),
                                           statistic(1),
                                           statistic(2),
                                           samples.options.ignore_index,
                                           smoothing};
  ArgumentList list;
  if (lines::prepare_call(samples.check, {samples.dim}, lines::dims_from(5, 11), arguments, list))
    (smoothing > 0 ? gradient_kernel<true>() : gradient_kernel<false>()).call(stream, list.all());
}

void losses_and_gradient(const Samples& samples, const TensorView& logits,
                         const TensorView& grad_losses, const TensorView& losses,
                         const TensorView& counts, const TensorView& of_lines, Stream stream) {
  if (samples.options.label_smoothing > 0 || lines::is_absent(samples.classes)) {
    cross_entropy_terms(samples, logits, losses, counts, of_lines, stream);
    return loss_gradient(samples, logits, of_lines, grad_losses, lines::absent(), logits,
                         lines::absent(), stream);
  }
  static const LineKernel& kernel =
      lines::built_in("loss_and_gradient", loss_header, "loss_and_gradient",
                      {.per_line = {3, 4, 5, 6}, .summary_size = 3});
  kernel(stream, {samples.dim}, in(logits), out(logits), in(samples.weights), in(samples.classes),
         in(grad_losses), out(losses), out(counts), samples.options.ignore_index);
}

}  // namespace tiletune::ops
