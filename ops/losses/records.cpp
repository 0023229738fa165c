#include "ops/fill.h"
#include "ops/lines/arrangement.h"
#include "ops/losses/samples.h"
#include "ops/record/record.h"
#include "ops/shapes.h"

namespace tiletune::ops {
namespace {

LossOptions loss_options(const Call& c, bool has_smoothing = true) {
  return {c.optional("weight"), c.get_or<std::int64_t>("ignore_index", -100),
          c.get<Reduction>("reduction"), has_smoothing ? c.get<double>("label_smoothing") : 0};
}

TensorView loss_result(const Call& c, DType dtype, const Dims& samples) {
  return result(dtype, c.get<Reduction>("reduction") == Reduction::none ? samples : Dims{});
}

const Registration cross_entropy_record({
    .name = "cross_entropy",
    .signature = "(Tensor input, Tensor target, Tensor? weight=None, int ignore_index=-100, "
                 "none|mean|sum reduction='mean', float label_smoothing=0.0; DType? dtype=None) "
                 "-> output, of_lines?, total_weight?",
    .results = [](const Call& c) -> Results {
      const Dims samples = sample_sizes(c.check(), c["input"]);
      const DType real = loss_statistic_type(c["input"].dtype());
      return {loss_result(c, c.get_or("dtype", c["input"].dtype()), samples),
              result(real, inserted(samples, 0, 3)), result(real, {})};
    },
    .launch =
        [](const Call& c) {
          cross_entropy(c["input"], c["target"], loss_options(c), c["output"],
                        {c.optional("of_lines"), c.optional("total_weight")}, c.stream);
        },
    .backward = "cross_entropy_backward",
    .autocast = Autocast::float32_result,
    .has_own_function = true,
});

const Registration cross_entropy_backward_record({
    .name = "cross_entropy_backward",
    .signature =
        "(Tensor grad_output, Tensor input, Tensor target, Tensor? weight, int ignore_index, "
        "none|mean|sum reduction, float label_smoothing, Tensor of_lines, "
        "Tensor total_weight) -> grad_input, grad_target?",
    .results =
        [](const Call& c) { return Results{result_like(c["input"]), result_like(c["target"])}; },
    .launch =
        [](const Call& c) {
          cross_entropy_backward(c["grad_output"], c["input"], c["target"], loss_options(c),
                                 {c["of_lines"], c["total_weight"]}, c["grad_input"],
                                 c.optional("grad_target"), c.stream);
        },
});

const Registration nll_loss_record({
    .name = "nll_loss",
    .signature = "(Tensor input, Tensor target, Tensor? weight=None, int ignore_index=-100, "
                 "none|mean|sum reduction='mean'; DType? dtype=None) -> output, total_weight?",
    .results = [](const Call& c) -> Results {
      const DType dtype = c["input"].dtype();
      return {loss_result(c, c.get_or("dtype", dtype), sample_sizes(c.check(), c["input"])),
              result(loss_statistic_type(dtype), {})};
    },
    .launch =
        [](const Call& c) {
          nll_loss(c["input"], c["target"], loss_options(c, false), c["output"],
                   c.optional("total_weight"), c.stream);
        },
    .backward = "nll_loss_backward",
    .autocast = Autocast::float32_result,
    .has_own_function = true,
});

void launch_nll_loss_backward(const Call& c) {
  nll_loss_backward(c["grad_output"], c["target"], loss_options(c, false), c["total_weight"],
                    c["grad_input"], c.stream);
}

const Registration nll_loss_backward_record({
    .name = "nll_loss_backward",
    .signature = "(Tensor grad_output, Tensor target, Tensor? weight, int ignore_index, "
                 "none|mean|sum reduction, Tensor total_weight, int[] input_shape, "
                 "DType input_dtype) -> grad_input",
    .results = gradient_of_input,
    .launch = launch_nll_loss_backward,
});

// PyTorch's own kernels number the reductions, in the same order.
const Registration numbered_nll_loss_record({
    .name = "nll_loss",
    .signature = "(Tensor input, Tensor target, Tensor? weight, int reduction, int ignore_index) "
                 "-> output, total_weight",
    .launch =
        [](const Call& c) {
          nll_loss(c["input"], c["target"], loss_options(c, false), c["output"], c["total_weight"],
                   c.stream);
        },
    .serves = "nll_loss_forward(input, target, weight, reduction, ignore_index); "
              "cross_entropy_forward(input, target, weight, reduction, ignore_index, _)",
});

const Registration numbered_nll_loss_backward_record({
    .name = "nll_loss_backward",
    .signature = "(Tensor grad_output, Tensor target, Tensor? weight, int reduction, "
                 "int ignore_index, Tensor total_weight) -> grad_input",
    .launch = launch_nll_loss_backward,
    .serves = "nll_loss_backward(grad_output, _, target, weight, reduction, ignore_index, "
              "total_weight)",
});

// python/tiletune/_takeover/cross_entropy.py gathers PyTorch's kernels into these.
const Registration gathered_cross_entropy_record({
    .name = "cross_entropy",
    .signature = "(Tensor input, Tensor target, Tensor? weight, int reduction, int ignore_index, "
                 "float label_smoothing) -> output",
    .launch =
        [](const Call& c) {
          cross_entropy(c["input"], c["target"], loss_options(c), c["output"], {}, c.stream);
        },
    .serves = "cross_entropy(input, target, weight, reduction, ignore_index, label_smoothing, _)",
});

const Registration gathered_cross_entropy_backward_record({
    .name = "cross_entropy_backward",
    .signature = "(Tensor grad_output, Tensor logs, Tensor target, Tensor? weight, int reduction, "
                 "int ignore_index, Tensor total_weight) -> grad_input",
    .launch =
        [](const Call& c) {
          const LossOptions options = loss_options(c, false);
          const Samples samples(c.check(), c["logs"], c["target"], options, false);
          loss_gradient(samples, c["logs"], lines::absent(), c["grad_output"],
                        options.reduction == Reduction::mean ? c["total_weight"] : lines::absent(),
                        c["grad_input"], lines::absent(), c.stream);
        },
    .serves = "cross_entropy_backward(grad_output, logs, target, weight, reduction, ignore_index, "
              "total_weight)",
});

// A slope is the gradient of the losses' sum, which the forward pass forms while it has the logits.
// The backward pass only scales it. With no reduction each loss has a gradient of its own, which is
// not known yet, so the slopes are then left empty, and the backward pass computes the logits
// again.

OptionalTensor if_not_empty(const Call& c, std::string_view name) {
  return c.has(name) && c[name].numel() > 0 ? c.optional(name) : std::nullopt;
}

const Registration linear_cross_entropy_record({
    .name = "linear_cross_entropy",
    .signature =
        "(Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias=None, "
        "Tensor? weight=None, none|mean|sum reduction='mean', int? ignore_index=None, "
        "float label_smoothing=0.0, bool trains_input=True, bool trains_weight=True, "
        "DType? dtype=None) -> output, input_slope?, weight_slope?, bias_slope?, total_weight?",
    .results = [](const Call& c) -> Results {
      const TensorView& input = c["input"];
      const DType real = loss_statistic_type(input.dtype());
      const auto slope = [&](std::string_view name, bool is_trained) {
        const bool is_formed = is_trained && c.get<Reduction>("reduction") != Reduction::none;
        return result(real, is_formed ? c[name].sizes() : Dims{0});
      };
      return {loss_result(c, c.get_or("dtype", input.dtype()),
                          input.rank() > 1 ? Dims{input.size(0)} : Dims{}),
              slope("input", c.get<bool>("trains_input")),
              slope("linear_weight", c.get<bool>("trains_weight")),
              slope("linear_bias", c.has("linear_bias")), result(real, {})};
    },
    .launch =
        [](const Call& c) {
          linear_cross_entropy(
              c["input"], c["linear_weight"], c.optional("linear_bias"), c["target"],
              loss_options(c), c["output"],
              {.gradients = {if_not_empty(c, "input_slope"), if_not_empty(c, "weight_slope"),
                             if_not_empty(c, "bias_slope")},
               .total_weight = c.optional("total_weight")},
              c.stream);
        },
    .backward = "linear_cross_entropy_backward",
    .has_own_function = true,
});

void launch_linear_loss_backward(const Call& c) {
  const LossOptions options = loss_options(c);
  const TensorView& grad = c["grad_output"];
  const LinearGradients gradients{c.optional("grad_input"), c.optional("grad_linear_weight"),
                                  c.optional("grad_linear_bias")};
  const auto recompute = [&](const TensorView& grad_losses) {
    const Tensor losses(grad.sizes(), grad.dtype(), grad.device(), c.stream);
    linear_cross_entropy(c["input"], c["linear_weight"], c.optional("linear_bias"), c["target"],
                         options, losses, {gradients, grad_losses}, c.stream);
  };
  if (options.reduction == Reduction::none) return recompute(grad);

  // If every target is ignored, the slopes are 0 and so is the total.
  const TensorView& total = c["total_weight"];
  const auto scale = [&](const TensorView& slope, const OptionalTensor& gradient) {
    if (!gradient || gradient->numel() == 0) return;
    options.reduction == Reduction::mean
        ? assign(*gradient, slope * where(eq(total, 0), 0, grad / total), c.stream)
        : assign(*gradient, slope * grad, c.stream);
  };
  // A transform such as vmap hides from the forward pass which tensors are trained.
  if ((gradients.input && gradients.input->sizes() != c["input_slope"].sizes()) ||
      (gradients.weight && gradients.weight->sizes() != c["weight_slope"].sizes())) {
    const Tensor each({}, total.dtype(), total.device(), c.stream);
    fill(each, 1, c.stream);
    scale(each, each);
    return recompute(broadcast_to(each, without(c["input"].sizes(), c["input"].rank() - 1)));
  }
  scale(c["input_slope"], gradients.input);
  scale(c["weight_slope"], gradients.weight);
  scale(c["bias_slope"], gradients.bias);
}

const Registration linear_cross_entropy_backward_record({
    .name = "linear_cross_entropy_backward",
    .signature =
        "(Tensor grad_output, Tensor input, Tensor linear_weight, Tensor target, "
        "Tensor? linear_bias, Tensor? weight, none|mean|sum reduction, int? ignore_index, "
        "float label_smoothing, Tensor input_slope, Tensor weight_slope, Tensor bias_slope, "
        "Tensor total_weight) "
        "-> grad_input?, grad_linear_weight?, grad_linear_bias?",
    .results = [](const Call& c) -> Results {
      return {result_like(c["input"]), result_like(c["linear_weight"]),
              result_like(c.optional("linear_bias").value_or(TensorView()))};
    },
    .launch = launch_linear_loss_backward,
});

}  // namespace
}  // namespace tiletune::ops
