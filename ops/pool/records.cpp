// Fifteen pools, from five families in one to three dimensions.

#include "ops/pool/places.h"
#include "ops/pool/regular.h"
#include "ops/record/record.h"

namespace tiletune::ops::pool::records {
namespace {

/// The digit in the operator's name.
int dims_of(const Call& c) { return c.op.name[c.op.name.find("pool") + 4] - '0'; }

bool takes(const Call& c, std::string_view name) {
  return std::ranges::count(c.op.schema.names, name) > 0;
}

/// From those of its members that the call has.
PoolWindows windows_of(const Call& c) {
  PoolWindows windows{.dims = dims_of(c), .is_adaptive = !takes(c, "kernel_size")};
  if (windows.is_adaptive) return windows;
  windows.kernel_size = c.list("kernel_size");
  windows.stride = c.list("stride");
  windows.ceil_mode = c.get<bool>("ceil_mode");
  if (takes(c, "padding")) windows.padding = c.list("padding");
  if (takes(c, "dilation")) windows.dilation = c.list("dilation");
  if (takes(c, "count_include_pad")) windows.count_include_pad = c.get<bool>("count_include_pad");
  if (takes(c, "divisor_override") && c.has("divisor_override"))
    windows.divisor_override = c.get<std::int64_t>("divisor_override");
  return windows;
}

Dims output_sizes(const Call& c) {
  if (!takes(c, "output_size")) return sizes_of_output(c.check(), c["input"], windows_of(c));
  const int dims = dims_of(c);
  check_volumes(c.check(), dims, "input", c["input"]);
  const Dims& sides = c.list("output_size");
  if ((sides.size() != 1 && sides.size() != dims) || std::ranges::min(sides) < 0)
    c.check().fail("output_size is {}, and must be one number or {}, and not negative",
                   to_string(sides), dims);
  Dims sizes = c["input"].sizes();
  for (int side = 0; side < dims; ++side)
    sizes[sizes.size() - dims + side] = sides[side % sides.size()];
  return sizes;
}

/// It is channels-last if a batched `like` is, and otherwise contiguous.
TensorView in_format_of(const Call& c, const TensorView& like, DType dtype, const Dims& sizes) {
  const bool is_batched = like.rank() == dims_of(c) + 2;
  return is_batched ? result_in_format_of(like, dtype, sizes) : result(dtype, sizes);
}

Results pooled(const Call& c) {
  return {in_format_of(c, c["input"], c["input"].dtype(), output_sizes(c))};
}

/// Indices that only the backward pass will see are int32, which halves their bytes.
Results pooled_with_indices(const Call& c) {
  const TensorView output = pooled(c)[0];
  const bool is_wide =
      c.get<bool>("return_indices") ||
      c["input"].numel() > std::int64_t{INT32_MAX} * std::max(c["input"].size(0), 1L);
  return {output,
          {nullptr, is_wide ? DType::int64 : DType::int32, output.sizes(), output.strides()}};
}

Results gradient(const Call& c) {
  const TensorView input(nullptr, c["grad_output"].dtype(), c.list("input_shape"),
                         c.list("input_strides"));
  return {in_format_of(c, input, input.dtype(), input.sizes())};
}

void of_maxima(const Call& c) {
  max_pool(c["input"], windows_of(c), c["output"], c.optional("indices"), c.stream);
}
void of_maxima_backward(const Call& c) {
  max_pool_backward(c["grad_output"], c["indices"], windows_of(c), c["grad_input"], c.stream);
}
void of_averages(const Call& c) { avg_pool(c["input"], windows_of(c), c["output"], c.stream); }
void of_averages_backward(const Call& c) {
  avg_pool_backward(c["grad_output"], windows_of(c), c["grad_input"], c.stream);
}
void of_norms(const Call& c) {
  lp_pool(c["input"], c.get<double>("norm_type"), windows_of(c), c["output"], c.stream);
}
void of_norms_backward(const Call& c) {
  lp_pool_backward(c["grad_output"], c["input"], c["output"], c.get<double>("norm_type"),
                   windows_of(c), c["grad_input"], c.stream);
}

// `n` is the number of sides, as text. PyTorch builds its pools of one side on those of two.
// clang-format off
#define TILETUNE_POOLS(n, before_divisor)                                                          \
  Record{.name = "max_pool" n "d",                                                                 \
         .signature = "(Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, "    \
                      "int[] dilation=1, bool ceil_mode=False, bool return_indices=False) "        \
                      "-> output, indices?",                                                       \
         .results = pooled_with_indices, .launch = of_maxima,                                      \
         .backward = "max_pool" n "d_backward", .has_own_function = true,                          \
         .serves = "max_pool" n "d_with_indices(input, kernel_size, stride, padding, dilation, "   \
                   "ceil_mode)"},                                                                  \
  Record{.name = "max_pool" n "d_backward",                                                        \
         .signature = "(Tensor grad_output, Tensor indices, int[] kernel_size, int[]? stride, "    \
                      "int[] padding, int[] dilation, bool ceil_mode, int[] input_shape=(), "      \
                      "int[] input_strides=()) -> grad_input",                                     \
         .results = gradient, .launch = of_maxima_backward,                                        \
         .serves = "max_pool" n "d_with_indices_backward(grad_output, _, kernel_size, stride, "    \
                   "padding, dilation, ceil_mode, indices)"},                                      \
  Record{.name = "adaptive_max_pool" n "d",                                                        \
         .signature = "(Tensor input, int[] output_size, bool return_indices=False) "              \
                      "-> output, indices?",                                                       \
         .results = pooled_with_indices, .launch = of_maxima,                                      \
         .backward = "adaptive_max_pool" n "d_backward", .has_own_function = true,                 \
         .serves = "adaptive_max_pool" n "d(input, output_size)"},                                 \
  Record{.name = "adaptive_max_pool" n "d_backward",                                               \
         .signature = "(Tensor grad_output, Tensor indices, int[] input_shape=(), "                \
                      "int[] input_strides=()) -> grad_input",                                     \
         .results = gradient, .launch = of_maxima_backward,                                        \
         .serves = "adaptive_max_pool" n "d_backward(grad_output, _, indices)"},                   \
  Record{.name = "avg_pool" n "d",                                                                 \
         .signature = "(Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, "    \
                      "bool ceil_mode=False, bool count_include_pad=True" before_divisor           \
                      " int? divisor_override=None) -> output",                                     \
         .results = pooled, .launch = of_averages, .backward = "avg_pool" n "d_backward",          \
         .serves = "avg_pool" n "d(input, kernel_size, stride, padding, ceil_mode, "               \
                   "count_include_pad, divisor_override)"},                                        \
  Record{.name = "avg_pool" n "d_backward",                                                        \
         .signature = "(Tensor grad_output, int[] kernel_size, int[]? stride, int[] padding, "     \
                      "bool ceil_mode, bool count_include_pad, int? divisor_override, "            \
                      "int[] input_shape=(), int[] input_strides=()) -> grad_input",               \
         .results = gradient, .launch = of_averages_backward,                                      \
         .serves = "avg_pool" n "d_backward(grad_output, _, kernel_size, stride, padding, "        \
                   "ceil_mode, count_include_pad, divisor_override)"},                             \
  Record{.name = "adaptive_avg_pool" n "d",                                                        \
         .signature = "(Tensor input, int[] output_size) -> output",                               \
         .results = pooled, .launch = of_averages,                                                 \
         .backward = "adaptive_avg_pool" n "d_backward", .has_own_function = true,                 \
         .serves = "_adaptive_avg_pool" n "d(input, output_size)"},                                \
  Record{.name = "adaptive_avg_pool" n "d_backward",                                               \
         .signature = "(Tensor grad_output, int[] input_shape=(), int[] input_strides=()) "        \
                      "-> grad_input",                                                             \
         .results = gradient, .launch = of_averages_backward,                                      \
         .serves = "_adaptive_avg_pool" n "d_backward(grad_output, _)"},                           \
  Record{.name = "lp_pool" n "d",                                                                  \
         .signature = "(Tensor input, float norm_type, int[] kernel_size, int[]? stride=None, "    \
                      "bool ceil_mode=False) -> output",                                           \
         .remark = "`norm_type` must be finite.",                                                  \
         .results = pooled, .launch = of_norms, .backward = "lp_pool" n "d_backward"},             \
  Record{.name = "lp_pool" n "d_backward",                                                         \
         .signature = "(Tensor grad_output, Tensor input, Tensor output, float norm_type, "        \
                      "int[] kernel_size, int[]? stride, bool ceil_mode, int[] input_shape, "      \
                      "int[] input_strides) -> grad_input",                                        \
         .results = gradient, .launch = of_norms_backward}
// clang-format on

// PyTorch's avg_pool1d takes no divisor, so there it is an internal parameter.
const Registration all[] = {TILETUNE_POOLS("1", ";"), TILETUNE_POOLS("2", ","),
                            TILETUNE_POOLS("3", ",")};
#undef TILETUNE_POOLS

}  // namespace
}  // namespace tiletune::ops::pool::records
