#include "ops/channel_norms/channels.h"
#include "ops/record/record.h"
#include "ops/reduced_dims.h"

namespace tiletune::ops::channel_norms::records {
namespace {

ChannelNormOptions options_of(const Call& c) {
  return {c.optional("weight"),      c.optional("bias"),      c.optional("running_mean"),
          c.optional("running_var"), c.get<bool>("training"), c.get<double>("momentum"),
          c.get<double>("eps")};
}

NormGradients gradients_of(const Call& c) {
  return {c.optional("grad_input"), c.optional("grad_weight"), c.optional("grad_bias")};
}

Results with_statistics(const Call& c, const Dims& sizes) {
  const TensorView& input = c["input"];
  const TensorView statistic = result(statistics_type(input.dtype()), sizes);
  return {result_in_format_of(input, input.dtype(), input.sizes()), statistic, statistic};
}

Results all_gradients(const Call& c) {
  const TensorView& input = c["input"];
  const Dims channels{input.size(1)};
  return {result_in_format_of(input, input.dtype(), input.sizes()),
          result(c.optional("weight").value_or(input).dtype(), channels),
          result(c.get_or("bias_dtype", input.dtype()), channels)};
}

template <bool SpansBatch>
constexpr Record record{
    .name = SpansBatch ? "batch_norm" : "instance_norm",
    .signature =
        "(Tensor input, Tensor? weight=None, Tensor? bias=None, Tensor? running_mean=None, Tensor? "
        "running_var=None, "
        "bool training=True, float momentum=0.1, float eps=1e-05) -> output, mean?, rstd?",
    .results =
        [](const Call& c) {
          return with_statistics(c, Channels(c.check(), c["input"], SpansBatch).sizes);
        },
    .launch =
        [](const Call& c) {
          (SpansBatch ? batch_norm : instance_norm)(c["input"], options_of(c), c["output"],
                                                    c.optional("mean"), c.optional("rstd"),
                                                    c.stream);
        },
    .backward = SpansBatch ? "batch_norm_backward" : "instance_norm_backward",
    .constants = "running_mean running_var",
    .updated = "running_mean running_var",
    .has_own_function = true};

template <bool SpansBatch>
constexpr Record backward_record{
    .name = record<SpansBatch>.backward,
    .signature =
        "(Tensor grad_output, Tensor input, Tensor? weight, Tensor mean, Tensor rstd, bool "
        "training, "
        "DType? bias_dtype=None) -> grad_input?, grad_weight?, grad_bias?",
    .results = all_gradients,
    .launch = [](const Call& c) {
      (SpansBatch ? batch_norm_backward : instance_norm_backward)(
          c["grad_output"], c["input"], c.optional("weight"), c["mean"], c["rstd"],
          c.get<bool>("training"), gradients_of(c), c.stream);
    }};

/// Some of PyTorch's kernels give empty tensors for what they do not compute.
OptionalTensor unless_empty(const Call& c, std::string_view name) {
  return c.has(name) && c[name].numel() > 0 ? c.optional(name) : std::nullopt;
}

std::optional<std::int64_t> groups_of(const Call& c) {
  return c.has("num_groups") ? std::optional(c.get<std::int64_t>("num_groups")) : std::nullopt;
}

const Registration all[] = {
    record<true>, record<false>, backward_record<true>, backward_record<false>,
    // PyTorch's instance_norm is a batch_norm of one sample.
    Record{.name = "batch_norm",
           .signature = record<true>.signature,
           .launch =
               [](const Call& c) {
                 batch_norm(c["input"], options_of(c), c["output"], unless_empty(c, "mean"),
                            unless_empty(c, "rstd"), c.stream);
               },
           .serves = "native_batch_norm(input, weight, bias, running_mean, running_var, training, "
                     "momentum, eps); "
                     "cudnn_batch_norm(input, weight, bias, running_mean, running_var, training, "
                     "momentum, eps)"},
    Record{.name = "batch_norm_backward",
           .signature = "(Tensor grad_output, Tensor input, Tensor? weight, Tensor mean, Tensor "
                        "rstd, bool training=True) "
                        "-> grad_input?, grad_weight?, grad_bias?",
           .launch =
               [](const Call& c) {
                 if (!c.get<bool>("training"))
                   c.check().fail("outside training, PyTorch keeps no statistics for it");
                 batch_norm_backward(c["grad_output"], c["input"], c.optional("weight"), c["mean"],
                                     c["rstd"], true,
                                     {c.optional("grad_input"), unless_empty(c, "grad_weight"),
                                      unless_empty(c, "grad_bias")},
                                     c.stream);
               },
           .serves =
               "native_batch_norm_backward(grad_output, input, weight, _, _, mean, rstd, training, "
               "_, _); "
               "cudnn_batch_norm_backward(input, grad_output, weight, _, _, mean, rstd, _, _)"},
    Record{.name = "group_norm",
           .signature = "(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
                        "float eps=1e-05) -> output, mean?, rstd?",
           .results =
               [](const Call& c) {
                 const auto groups = c.get<std::int64_t>("num_groups");
                 check_groups(c.check(), c["input"], groups);
                 return with_statistics(c, {c["input"].size(0), groups});
               },
           .launch =
               [](const Call& c) {
                 group_norm(c["input"], c.get<std::int64_t>("num_groups"), c.optional("weight"),
                            c.optional("bias"), c.get<double>("eps"), c["output"],
                            c.optional("mean"), c.optional("rstd"), c.stream);
               },
           .backward = "group_norm_backward",
           .autocast = Autocast::float32_inputs,
           .serves = "native_group_norm(input, weight, bias, _, _, _, num_groups, eps)"},
    Record{.name = "group_norm_backward",
           .signature = "(Tensor grad_output, Tensor input, Tensor? weight, Tensor mean, Tensor "
                        "rstd, DType? bias_dtype=None) "
                        "-> grad_input?, grad_weight?, grad_bias?",
           .results = all_gradients,
           .launch =
               [](const Call& c) {
                 group_norm_backward(c["grad_output"], c["input"], c.optional("weight"), c["mean"],
                                     c["rstd"], gradients_of(c), c.stream);
               },
           .serves =
               "native_group_norm_backward(grad_output, input, mean, rstd, weight, _, _, _, _, _)"},

    // The two small steps of a norm inside `fuse`. Their tensors have an element for each line.
    Record{.name = "norm_statistics",
           .signature = "(Tensor input, Tensor? running_mean, Tensor? running_var, bool "
                        "spans_batch, int? num_groups, "
                        "float momentum, float eps) -> centres, rstds",
           .results =
               [](const Call& c) {
                 const Channels channels(c.check(), c["input"], c.get<bool>("spans_batch"));
                 return Results(2, result(channels.real, channels.sizes));
               },
           .launch =
               [](const Call& c) {
                 const Channels channels(c.check(), c["input"], c.get<bool>("spans_batch"));
                 const ChannelNormOptions options{.running_mean = c.optional("running_mean"),
                                                  .running_var = c.optional("running_var"),
                                                  .momentum = c.get<double>("momentum"),
                                                  .eps = c.get<double>("eps")};
                 c.has("num_groups")
                     ? check_groups(c.check(), c["input"], c.get<std::int64_t>("num_groups"))
                     : channels.check_options(options);
                 find_statistics(channels, groups_of(c), options, c["centres"], c["rstds"],
                                 c.stream);
               },
           .has_own_function = true},
    Record{.name = "norm_slopes",
           .signature = "(Tensor rstds, Tensor stretches, Tensor drifts, Tensor? weight, int? "
                        "num_groups, int length) -> slopes, shifts",
           .results = [](const Call& c) { return Results(2, result_like(c["rstds"])); },
           .launch =
               [](const Call& c) {
                 find_slopes(groups_of(c).value_or(c["rstds"].size(-1)),
                             c.get<std::int64_t>("length"), c.optional("weight"), c["rstds"],
                             c["stretches"], c["drifts"], c["slopes"], c["shifts"], c.stream);
               },
           .has_own_function = true}};

}  // namespace
}  // namespace tiletune::ops::channel_norms::records
