// The logits of some rows at a time become their own gradient in place, and two more products carry
// that back. So the gradients cost three products in all, as they do when every logit is kept.

#include "ops/fill.h"
#include "ops/lines/arrangement.h"
#include "ops/losses/samples.h"
#include "ops/shapes.h"

namespace tiletune {
namespace {

using ops::narrowed, ops::selected, ops::transposed;
using ops::lines::absent;

/// Each chunk reads and writes the weight's gradient, so they are few: two, or else of 4,096 rows.
std::int64_t chunk_rows(std::int64_t rows) {
  constexpr std::int64_t tile = 128;
  return std::min({rows, ceil_div(rows, 2 * tile) * tile, std::int64_t{4096}});
}

/// A gradient that is summed over the chunks, in float32 at least.
class ChunkedSum {
 public:
  ChunkedSum(const OptionalTensor& gradient, Stream stream) : gradient_(gradient), stream_(stream) {
    if (gradient && size_of(gradient->dtype()) < 4)
      wide_.emplace(gradient->sizes(), DType::float32, gradient->device(), stream);
  }

  explicit operator bool() const { return gradient_.has_value(); }
  TensorView total() const { return wide_ ? TensorView(*wide_) : gradient_.value(); }
  void finish() const {
    if (wide_) copy(*wide_, gradient_.value(), stream_);
  }

 private:
  OptionalTensor gradient_;
  std::optional<Tensor> wide_;
  Stream stream_;
};

void check_linear_loss(const ops::Samples& samples, const TensorView& input,
                       const TensorView& weight, const LinearLossExtras& extras) {
  const ops::Checks& check = samples.check;
  if (extras.total_weight) samples.check_scalar("total_weight", *extras.total_weight);
  if (extras.grad_losses) check.has_sizes("grad_losses", *extras.grad_losses, samples.sizes);
  const auto check_gradient = [&](std::string_view name, const OptionalTensor& one,
                                  const Dims& sizes) {
    if (!one) return;
    check.is_float(name, *one);
    check.has_sizes(name, *one, sizes);
    check.is_apart(name, *one, {{"input", input}, {"linear_weight", weight}});
    samples.check_apart(name, *one);
  };
  check_gradient("gradients.input", extras.gradients.input, input.sizes());
  check_gradient("gradients.weight", extras.gradients.weight, weight.sizes());
  check_gradient("gradients.bias", extras.gradients.bias, {weight.size(0)});
}

}  // namespace

void linear_cross_entropy(const TensorView& input, const TensorView& linear_weight,
                          const OptionalTensor& linear_bias, const TensorView& target,
                          const LossOptions& options, const TensorView& output,
                          const LinearLossExtras& extras, Stream stream) {
  constexpr ops::Checks check("linear_cross_entropy");
  if (input.rank() < 1 || input.rank() > 2 || linear_weight.rank() != 2 ||
      input.size(-1) != linear_weight.size(1) || input.dtype() != linear_weight.dtype()) {
    check.fail(
        "input is {}{} and linear_weight {}{}; they must be [samples, features] and [classes, "
        "features], of one type",
        name_of(input.dtype()), to_string(input.sizes()), name_of(linear_weight.dtype()),
        to_string(linear_weight.sizes()));
  }
  const std::int64_t classes = linear_weight.size(0);
  if (linear_bias) check.is_like("linear_bias", *linear_bias, input.dtype(), {classes});
  const TensorView all_logits(nullptr, input.dtype(),
                              ops::with(input.sizes(), input.rank() - 1, classes));
  const ops::Samples samples(check, all_logits, target, options, true);
  samples.check_result("output", output);
  samples.check_apart("output", output);
  check_linear_loss(samples, input, linear_weight, extras);

  const auto with_rows = [&](const TensorView& tensor) {
    return input.rank() == 1 ? ops::unsqueezed(tensor, 0) : tensor;
  };
  const std::int64_t rows = with_rows(input).size(0);
  const std::int64_t chunk = chunk_rows(rows);
  // Rows of logits that start on a cache line suit the products, whatever the number of classes.
  const Tensor memory({chunk, ceil_div(classes, 64) * 64}, input.dtype(), input.device(), stream);
  const Tensor terms({5, rows}, samples.real, input.device(), stream);
  const TensorView losses =
      options.reduction == Reduction::none ? with_rows(output) : selected(terms, 3);
  const ChunkedSum grad_weight(extras.gradients.weight, stream);
  const ChunkedSum grad_bias(extras.gradients.bias, stream);
  const Tensor bias_parts({grad_bias && rows > 0 ? ceil_div(rows, chunk) : 0, classes},
                          samples.real, input.device(), stream);

  for (std::int64_t first = 0; first < rows; first += chunk) {
    const std::int64_t count = std::min(chunk, rows - first);
    const auto part = [&](const TensorView& tensor) { return narrowed(tensor, 0, first, count); };
    const TensorView x = part(with_rows(input));
    const TensorView logits = memory.as_strided({count, classes}, memory.strides());
    const TensorView own_target =
        part(with_rows(is_floating(target.dtype()) ? samples.probabilities : samples.classes));
    const ops::Samples own(check, logits, own_target, options, true);
    const TensorView of_lines = narrowed(narrowed(terms, 0, 0, 3), 1, first, count);
    linear(x, linear_weight, linear_bias, logits, stream);
    const TensorView counts = part(selected(terms, 4));
    if (!extras.gradients.input && !grad_weight && !grad_bias) {
      ops::cross_entropy_terms(own, logits, part(losses), counts, of_lines, stream);
      continue;
    }
    ops::losses_and_gradient(own, logits,
                             extras.grad_losses ? part(with_rows(*extras.grad_losses)) : absent(),
                             part(losses), counts, of_lines, stream);
    if (extras.gradients.input)
      matmul(logits, linear_weight, part(with_rows(*extras.gradients.input)), stream);
    if (grad_weight) {
      const TensorView total = grad_weight.total();
      first == 0 ? matmul(transposed(logits), x, total, stream)
                 : assign(total, matmul(transposed(logits), x) + total, stream);
    }
    if (grad_bias) sum(logits, {0}, selected(bias_parts, first / chunk), stream);
  }
  if (grad_weight && rows == 0) ops::fill(grad_weight.total(), 0, stream);
  if (grad_bias) sum(bias_parts, {0}, grad_bias.total(), stream);
  grad_weight.finish();
  grad_bias.finish();
  samples.reduce(losses, selected(terms, 4), output, extras.total_weight, stream);
}

}  // namespace tiletune
