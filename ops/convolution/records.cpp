#include "ops/convolution/correlation.h"
#include "ops/record/record.h"

namespace tiletune::ops::convolving::records {
namespace {

ConvolutionOptions options_of(const Call& c) {
  return {c.list("stride"),
          c.list("padding"),
          c.list("dilation"),
          c.get<std::int64_t>("groups"),
          c.get<bool>("same_padding"),
          c.get<int>("precision") == 1};
}

/// As in PyTorch, every result is channels-last if the input or the weight is.
TensorView in_format(const Call& c, const Dims& sizes) {
  const DType dtype = c["input"].dtype();
  if (sizes.size() != 4) return result(dtype, sizes);
  const TensorView by_input = result_in_format_of(c["input"], dtype, sizes);
  return by_input.stride(1) == 1 ? by_input : result_in_format_of(c["weight"], dtype, sizes);
}

void run_forward(const Call& c, const ConvolutionOptions& options) {
  convolution(c["input"], c["weight"], c.optional("bias"), options, c["output"], c.stream);
}

void run_backward(const Call& c, const ConvolutionOptions& options) {
  convolution_backward(
      c["grad_output"], c["input"], c["weight"], options,
      {c.optional("grad_input"), c.optional("grad_weight"), c.optional("grad_bias")}, c.stream);
}

template <int Sides>
constexpr Record record{
    .name = Sides == 1 ? "conv1d" : "conv2d",
    .signature =
        "(Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, int[] padding=0, int[] "
        "dilation=1, int groups=1, "
        "bool same_padding=False, full|tf32 precision='full') -> output",
    .results = [](const Call& c) -> Results {
      if (c["weight"].rank() != Sides + 2)
        c.check().fail("weight has sizes {}, and needs {} dimensions",
                       to_string(c["weight"].sizes()), Sides + 2);
      return {in_format(c, sizes_of_output(c.check(), c["input"], c["weight"], options_of(c)))};
    },
    .launch = [](const Call& c) { run_forward(c, options_of(c)); },
    .backward = "convolution_backward",
    .autocast = Autocast::lowered_inputs,
    .has_own_function = true};

/// Of a call of PyTorch's. cuDNN's dense convolutions leave little to gain, and each would cost a
/// long search.
ConvolutionOptions depthwise_options(const Call& c) {
  const auto groups = c.get<std::int64_t>("groups");
  if (c.get<bool>("transposed") || groups == 1 || c["weight"].size(1) != 1)
    c.check().fail("only depthwise convolutions are taken over");
  return {c.list("stride"), c.list("padding"), c.list("dilation"), groups};
}

const Registration all[] = {
    record<1>, record<2>,
    Record{.name = "convolution_backward",
           .signature =
               "(Tensor grad_output, Tensor input, Tensor weight, int[] stride, int[] padding, "
               "int[] dilation, int groups, "
               "bool same_padding, full|tf32 precision) -> grad_input?, grad_weight?, grad_bias?",
           .results = [](const Call& c) -> Results {
             return {in_format(c, c["input"].sizes()), in_format(c, c["weight"].sizes()),
                     result(c["weight"].dtype(), {c["weight"].size(0)})};
           },
           .launch = [](const Call& c) { run_backward(c, options_of(c)); }},
    Record{
        .name = "convolution",
        .signature = "(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
                     "int[] dilation, bool transposed, int groups) -> output",
        .launch = [](const Call& c) { run_forward(c, depthwise_options(c)); },
        .serves =
            "convolution(input, weight, bias, stride, padding, dilation, transposed, _, groups)"},
    Record{.name = "convolution_backward",
           .signature = "(Tensor grad_output, Tensor input, Tensor weight, int[] stride, int[] "
                        "padding, int[] dilation, bool transposed, "
                        "int groups) -> grad_input?, grad_weight?, grad_bias?",
           .launch = [](const Call& c) { run_backward(c, depthwise_options(c)); },
           .serves = "convolution_backward(grad_output, input, weight, _, stride, padding, "
                     "dilation, transposed, _, groups, _)"}};

}  // namespace
}  // namespace tiletune::ops::convolving::records
