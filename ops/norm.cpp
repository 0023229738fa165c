#include <cmath>

#include "ops/checks.h"
#include "ops/fill.h"
#include "ops/lines/arrangement.h"
#include "ops/lines/built_in.h"
#include "ops/norm_gradients.h"
#include "ops/record/record.h"
#include "ops/shapes.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace norms {
namespace {

using namespace ops::lines;

/// The sizes of a mean or a reciprocal standard deviation: those that are not normalised.
Dims batch_sizes(const TensorView& input, const Dims& shape) {
  return Dims(std::span(input.sizes().begin(), std::max(input.rank() - shape.size(), 0)));
}

DType statistic_type(DType result) { return std::max(result, DType::float32); }

/// Checks the tensors of one call against its input.
class Operands {
 public:
  Operands(const ops::Checks& check, const TensorView& input, const Dims& shape)
      : check_(check), sizes_(input.sizes()), shape_(shape), batch_(batch_sizes(input, shape)) {
    check.is_float("input", input);
    if (shape.empty() || shape.size() > input.rank() ||
        !std::equal(shape.begin(), shape.end(), sizes_.begin() + batch_.size())) {
      check.fail("normalized_shape is {}, and must be the last sizes of input, {}",
                 to_string(shape), to_string(sizes_));
    }
  }

  DimSet batch_dims() const { return dims_from(0, batch_.size()); }
  DimSet normalized_dims() const { return dims_from(batch_.size(), sizes_.size()); }

  /// A weight or a bias, or the gradient of one.
  TensorView parameter(std::string_view name, const OptionalTensor& tensor) const {
    if (!tensor) return absent();
    check_.is_float(name, *tensor);
    check_.has_sizes(name, *tensor, shape_);
    return *tensor;
  }

  /// A mean or a reciprocal standard deviation, in the type in which `result` is computed. It may
  /// keep the normalised dimensions, with sizes of 1, as PyTorch's do.
  TensorView statistic(std::string_view name, const OptionalTensor& tensor,
                       const TensorView& result) const {
    if (!tensor) return absent();
    TensorView squeezed = *tensor;
    while (squeezed.rank() > batch_.size() && squeezed.size(-1) == 1) {
      const int last = squeezed.rank() - 1;
      squeezed = squeezed.as_strided(ops::without(squeezed.sizes(), last),
                                     ops::without(squeezed.strides(), last));
    }
    check_.is_like(name, squeezed, statistic_type(result.dtype()), batch_);
    return squeezed;
  }

  /// A statistic with the input's sizes.
  TensorView spread(const TensorView& statistic) const {
    return is_absent(statistic) ? statistic : repeated(statistic, normalized_dims(), sizes_);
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
  const TensorView weights = operands.parameter("weight", weight);
  const TensorView biases = operands.parameter("bias", bias);
  const TensorView means = operands.statistic("mean", mean, output);
  const TensorView rstds = operands.statistic("rstd", rstd, output);
  operands.check_apart({{"output", output}, {"mean", mean}, {"rstd", rstd}},
                       {{"weight", weight}, {"bias", bias}});
  operands.check_apart({{"mean", mean}, {"rstd", rstd}}, {{"input", input}});
  if (input.numel() == 0) {
    if (mean) ops::fill(*mean, NAN, stream);
    if (rstd) ops::fill(*rstd, NAN, stream);
    return;
  }

  static const LineKernel& kernel = built_in(check.op(), "norm.cuh", "norm",
                                             {.per_line = {4, 5},
                                              .summary_size = IsCentred ? 3 : 1,
                                              .constants = {{"is_centred", IsCentred}}});
  kernel(stream, listed(operands.normalized_dims()), in(input), in(weights), in(biases),
         out(output), out(means), out(rstds), eps);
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

  if (ops::suits_one_pass(grad_output, input, gradients)) {
    return ops::norm_gradients_in_one_pass(grad_output, input, shape.size(), weight,
                                           mean ? OptionalTensor(means) : std::nullopt, rstds,
                                           gradients, stream);
  }
  // Long rows, and columns, are read once for the input's gradient and once for the others.
  if (gradients.input) {
    static const LineKernel& kernel =
        built_in("norm_backward", "norm.cuh", "norm_backward",
                 {.per_line = {3, 4}, .summary_size = 2, .tiles_held = 2});
    kernel(stream, listed(operands.normalized_dims()), in(input), in(grad_output), in(weights),
           in(means), in(rstds), out(*gradients.input));
  }
  if (gradients.weight || gradients.bias) {
    static const LineKernel& kernel = built_in(
        "norm_weights_backward", "norm.cuh", "norm_weights_backward",
        {.work = LineWork::reduce, .per_line = {4, 5}, .summary_size = 2, .tiles_held = 2});
    kernel(stream, listed(operands.batch_dims()), in(input), in(grad_output),
           in(operands.spread(means)), in(operands.spread(rstds)), out(dweight), out(dbias));
  }
}

using ops::Call, ops::Results;

/// The output, and then so many statistics.
template <int Statistics>
Results forward_results(const Call& c) {
  const TensorView output = ops::result(c.get_or("dtype", c["input"].dtype()), c["input"].sizes());
  Results results(1 + Statistics, ops::result(statistic_type(output.dtype()),
                                              batch_sizes(output, c.list("normalized_shape"))));
  results[0] = output;
  return results;
}

Results gradients_of_input_and_weight(const Call& c) {
  return {ops::result_like(c["input"]),
          ops::result_like(c.optional("weight").value_or(TensorView()))};
}

constexpr ops::Record layer_norm_record{
    .name = "layer_norm",
    .signature =
        "(Tensor input, LastSizes normalized_shape, Tensor? weight=None, Tensor? bias=None, "
        "float eps=1e-5; DType? dtype=None) -> output, mean?, rstd?",
    .results = forward_results<2>,
    .launch =
        [](const Call& c) {
          layer_norm(c["input"], c.list("normalized_shape"), c.optional("weight"),
                     c.optional("bias"), c.get<double>("eps"), c["output"], c.optional("mean"),
                     c.optional("rstd"), c.stream);
        },
    .backward = "layer_norm_backward",
    .autocast = ops::Autocast::float32_result,
    .serves = "native_layer_norm(input, normalized_shape, weight, bias, eps)"};

constexpr ops::Record layer_norm_backward_record{
    .name = "layer_norm_backward",
    .signature =
        "(Tensor grad_output, Tensor input, int[] normalized_shape, Tensor? weight, Tensor mean, "
        "Tensor rstd, DType? bias_dtype) -> grad_input?, grad_weight?, grad_bias?",
    .results =
        [](const Call& c) {
          Results results = gradients_of_input_and_weight(c);
          results.push_back(
              ops::result(c.get_or("bias_dtype", DType::float32), c.list("normalized_shape")));
          return results;
        },
    .launch =
        [](const Call& c) {
          layer_norm_backward(
              c["grad_output"], c["input"], c.list("normalized_shape"), c.optional("weight"),
              c["mean"], c["rstd"],
              {c.optional("grad_input"), c.optional("grad_weight"), c.optional("grad_bias")},
              c.stream);
        },
    .serves =
        "native_layer_norm_backward(grad_output, input, normalized_shape, mean, rstd, "
        "weight, _, _)"};

constexpr ops::Record rms_norm_record{
    .name = "rms_norm",
    .signature =
        "(Tensor input, LastSizes normalized_shape, Tensor? weight=None, float? eps=None; "
        "DType? dtype=None) -> output, rstd?",
    .remark = "By default `eps` is float32's, or float64's.",
    .results = forward_results<1>,
    .launch =
        [](const Call& c) {
          const double eps =
              c.get_or("eps", c["input"].dtype() == DType::float64 ? 0x1p-52 : 0x1p-23);
          rms_norm(c["input"], c.list("normalized_shape"), c.optional("weight"), eps, c["output"],
                   c.optional("rstd"), c.stream);
        },
    .backward = "rms_norm_backward",
    .autocast = ops::Autocast::float32_result_as_pytorch,
    .serves = "_fused_rms_norm(input, normalized_shape, weight, eps)"};

constexpr ops::Record rms_norm_backward_record{
    .name = "rms_norm_backward",
    .signature =
        "(Tensor grad_output, Tensor input, int[] normalized_shape, Tensor? weight, Tensor rstd) "
        "-> grad_input?, grad_weight?",
    .results = gradients_of_input_and_weight,
    .launch =
        [](const Call& c) {
          rms_norm_backward(c["grad_output"], c["input"], c.list("normalized_shape"),
                            c.optional("weight"), c["rstd"],
                            {c.optional("grad_input"), c.optional("grad_weight")}, c.stream);
        },
    .serves = "_fused_rms_norm_backward(grad_output, input, normalized_shape, rstd, weight, _)"};

const ops::Registration records[] = {layer_norm_record, layer_norm_backward_record, rms_norm_record,
                                     rms_norm_backward_record};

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
