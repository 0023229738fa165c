#include <cmath>

#include "ops/checks.h"
#include "ops/fill.h"
#include "ops/lines/arrangement.h"
#include "ops/lines/plans.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace norms {
namespace {

using namespace ops::lines;

/// Checks the tensors of one call against its input, and repeats them to the input's sizes.
class Operands {
 public:
  Operands(const ops::Checks& check, const TensorView& input, const Dims& shape)
      : check_(check), sizes_(input.sizes()), shape_(shape) {
    check.is_float("input", input);
    const int leading = input.rank() - shape.size();
    if (shape.empty() || leading < 0 ||
        !std::equal(shape.begin(), shape.end(), sizes_.begin() + leading)) {
      check.fail("normalized_shape is {}, and must be the last sizes of input, {}",
                 to_string(shape), to_string(sizes_));
    }
    batch_ = Dims(std::span(sizes_.begin(), leading));
  }

  DimSet batch_dims() const { return dims_from(0, batch_.size()); }
  DimSet normalized_dims() const { return dims_from(batch_.size(), sizes_.size()); }

  /// A weight or a bias, or the gradient of one.
  TensorView parameter(std::string_view name, const OptionalTensor& tensor) const {
    if (!tensor) return absent();
    check_.is_float(name, *tensor);
    check_.has_sizes(name, *tensor, shape_);
    return repeated(*tensor, batch_dims(), sizes_);
  }

  /// A mean or a reciprocal standard deviation, in the type in which `result` is computed.
  TensorView statistic(std::string_view name, const OptionalTensor& tensor,
                       const TensorView& result) const {
    if (!tensor) return absent();
    check_.is_like(name, *tensor, std::max(result.dtype(), DType::float32), batch_);
    return repeated(*tensor, normalized_dims(), sizes_);
  }

  struct Named {
    Named(std::string_view text, const TensorView& given) : name(text), tensor(&given) {}
    Named(std::string_view text, const OptionalTensor& given)
        : name(text), tensor(given ? &*given : nullptr) {}

    std::string_view name;
    const TensorView* tensor;
  };

  /// Each of `outputs` is apart from the others, and from all of `inputs`.
  void check_apart(std::initializer_list<Named> outputs,
                   std::initializer_list<Named> inputs) const {
    for (const Named& output : outputs) {
      const auto check_against = [&](const Named& other) {
        if (output.tensor != nullptr && other.tensor != nullptr)
          check_.is_apart(output.name, *output.tensor, {{other.name, *other.tensor}});
      };
      std::for_each(outputs.begin(), &output, check_against);
      std::ranges::for_each(inputs, check_against);
    }
  }

 private:
  /// As `is_given` in kernel_templates/norm.cuh knows it.
  static TensorView absent() { return {nullptr, DType::boolean, {0}}; }

  const ops::Checks& check_;
  Dims sizes_;
  Dims shape_;
  Dims batch_;
};

template <bool IsCentred>
void forwards(const TensorView& input, const Dims& shape, const OptionalTensor& weight,
              const OptionalTensor& bias, double eps, const TensorView& output,
              const OptionalTensor& mean, const OptionalTensor& rstd, Stream stream) {
  constexpr ops::Checks check(IsCentred ? "layer_norm" : "rms_norm");
  const Operands operands(check, input, shape);
  check.is_float("output", output);
  check.is_mapped_from("output", output, {{"input", input}});
  std::array views{
      input,  operands.parameter("weight", weight),     operands.parameter("bias", bias),
      output, operands.statistic("mean", mean, output), operands.statistic("rstd", rstd, output)};
  operands.check_apart({{"output", output}, {"mean", mean}, {"rstd", rstd}},
                       {{"weight", weight}, {"bias", bias}});
  operands.check_apart({{"mean", mean}, {"rstd", rstd}}, {{"input", input}});
  if (input.numel() == 0) {
    if (mean) ops::fill(*mean, NAN, stream);
    if (rstd) ops::fill(*rstd, NAN, stream);
    return;
  }

  static const Kernel& kernel = make_kernel({.name = check.op(),
                                             .header = "norm.cuh",
                                             .entry = "norm",
                                             .work = Work::map,
                                             .constants = {{"is_centred", IsCentred}},
                                             .summary_size = IsCentred ? 3 : 1});
  const Arrangement lines(views, operands.normalized_dims());
  lines.call(kernel, stream, in(views[0]), in(views[1]), in(views[2]), out(views[3]),
             out(lines.per_line(views[4])), out(lines.per_line(views[5])), eps);
}

void backwards(const ops::Checks& check, const TensorView& grad_output, const TensorView& input,
               const Dims& shape, const OptionalTensor& weight, const OptionalTensor& mean,
               const TensorView& rstd, const NormGradients& gradients, Stream stream) {
  const Operands operands(check, input, shape);
  check.is_float("grad_output", grad_output);
  check.has_sizes("grad_output", grad_output, input.sizes());
  if (gradients.input) check.matches_input("gradients.input", *gradients.input, input);
  const TensorView weights = operands.parameter("weight", weight);
  const TensorView means = operands.statistic("mean", mean, grad_output);
  const TensorView rstds = operands.statistic("rstd", rstd, grad_output);
  const TensorView dweight = operands.parameter("gradients.weight", gradients.weight);
  const TensorView dbias = operands.parameter("gradients.bias", gradients.bias);
  operands.check_apart({{"gradients.input", gradients.input},
                        {"gradients.weight", gradients.weight},
                        {"gradients.bias", gradients.bias}},
                       {{"grad_output", grad_output},
                        {"input", input},
                        {"weight", weight},
                        {"mean", mean},
                        {"rstd", rstd}});
  if (input.numel() == 0) {
    if (gradients.weight) ops::fill(*gradients.weight, 0, stream);
    if (gradients.bias) ops::fill(*gradients.bias, 0, stream);
    return;
  }

  if (gradients.input) {
    static const Kernel& kernel = make_kernel({.name = "norm_backward",
                                               .header = "norm.cuh",
                                               .entry = "norm_backward",
                                               .work = Work::map,
                                               .tiles_held = 2,
                                               .summary_size = 2});
    std::array views{input, grad_output, weights, means, rstds, *gradients.input};
    const Arrangement lines(views, operands.normalized_dims());
    lines.call(kernel, stream, in(views[0]), in(views[1]), in(views[2]),
               in(lines.per_line(views[3])), in(lines.per_line(views[4])), out(views[5]));
  }
  if (gradients.weight || gradients.bias) {
    static const Kernel& kernel = make_kernel({.name = "norm_weights_backward",
                                               .header = "norm.cuh",
                                               .entry = "norm_weights_backward",
                                               .work = Work::reduce,
                                               .tiles_held = 2,
                                               .summary_size = 2});
    std::array views{input, grad_output, means, rstds, dweight, dbias};
    const Arrangement lines(views, operands.batch_dims());
    lines.call(kernel, stream, in(views[0]), in(views[1]), in(views[2]), in(views[3]),
               out(lines.per_line(views[4])), out(lines.per_line(views[5])));
  }
}

}  // namespace
}  // namespace norms

void layer_norm(const TensorView& input, const Dims& normalized_shape, const OptionalTensor& weight,
                const OptionalTensor& bias, double eps, const TensorView& output,
                const OptionalTensor& mean, const OptionalTensor& rstd, Stream stream) {
  norms::forwards<true>(input, normalized_shape, weight, bias, eps, output, mean, rstd, stream);
}

void rms_norm(const TensorView& input, const Dims& normalized_shape, const OptionalTensor& weight,
              double eps, const TensorView& output, const OptionalTensor& rstd, Stream stream) {
  norms::forwards<false>(input, normalized_shape, weight, {}, eps, output, {}, rstd, stream);
}

void layer_norm_backward(const TensorView& grad_output, const TensorView& input,
                         const Dims& normalized_shape, const OptionalTensor& weight,
                         const TensorView& mean, const TensorView& rstd,
                         const NormGradients& gradients, Stream stream) {
  norms::backwards(ops::Checks("layer_norm_backward"), grad_output, input, normalized_shape, weight,
                   mean, rstd, gradients, stream);
}

void rms_norm_backward(const TensorView& grad_output, const TensorView& input,
                       const Dims& normalized_shape, const OptionalTensor& weight,
                       const TensorView& rstd, const NormGradients& gradients, Stream stream) {
  norms::backwards(ops::Checks("rms_norm_backward"), grad_output, input, normalized_shape, weight,
                   {}, rstd, gradients, stream);
}

}  // namespace tiletune
