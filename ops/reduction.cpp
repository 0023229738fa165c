#include <cmath>

#include "ops/checks.h"
#include "ops/fill.h"
#include "ops/lines/built_in.h"
#include "ops/reduced_dims.h"
#include "ops/staging.h"
#include "tiletune/ops.h"
#include "tiletune/statistics.h"

namespace tiletune {
namespace reductions {
namespace {

using ops::Call, ops::ReducedDims, ops::Results;

const LineKernel& kernel_of(const ops::Checks& check, std::string_view entry, Config constants,
                            int summary_size = 1, std::vector<int> per_line = {1}) {
  return ops::lines::built_in(check.op(), "reduction.cuh", entry,
                              {.work = LineWork::reduce,
                               .per_line = std::move(per_line),
                               .summary_size = summary_size,
                               .constants = std::move(constants)});
}

template <bool IsMean>
void add_up(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream) {
  constexpr ops::Checks check(IsMean ? "mean" : "sum");
  const ReducedDims reduced(check, input.sizes(), dims);
  reduced.check_output(input, output);
  if (IsMean) check.is_float("output", output);
  if (input.numel() == 0) return ops::fill(output, IsMean ? Scalar(NAN) : Scalar(false), stream);

  static const LineKernel& kernel = kernel_of(check, "sums", {{"is_mean", IsMean}});
  reduced.run(kernel, input, output, stream);
}

template <bool IsMax>
void choose(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream) {
  constexpr ops::Checks check(IsMax ? "amax" : "amin");
  const ReducedDims reduced(check, input.sizes(), dims);
  reduced.check_output(input, output);
  check.is_like("output", output, input.dtype(), output.sizes());
  reduced.check_has_elements();

  static const LineKernel& kernel = kernel_of(check, "extremes", {{"is_max", IsMax}});
  reduced.run(kernel, input, output, stream);
}

template <bool IsMax>
void locate(const TensorView& input, std::optional<int> dim, const TensorView& output,
            Stream stream) {
  constexpr ops::Checks check(IsMax ? "argmax" : "argmin");
  const ReducedDims reduced(check, input.sizes(), dim ? Dims{*dim} : Dims{});
  reduced.check_output(input, output);
  check.is_like("output", output, DType::int64, output.sizes());
  reduced.check_has_elements();

  static const LineKernel& kernel =
      kernel_of(check, "places_of_extremes", {{"is_max", IsMax}, {"gives_values", 0}}, 2);
  const Argument no_values = in(ops::lines::absent());
  if (dim) return kernel(stream, {*dim}, in(input), out(output), no_values);
  kernel(stream, {0}, in(ops::Staged::input(input, {input.numel()}, stream)),
         out(output.as_strided({}, {})), no_values);
}

template <bool IsMax>
void choose_and_locate(const TensorView& input, int dim, const TensorView& values,
                       const TensorView& indices, Stream stream) {
  constexpr ops::Checks check(IsMax ? "max" : "min");
  ReducedDims(check, input.sizes(), {dim}).check_choice(input, values, indices);
  static const LineKernel& kernel =
      kernel_of(check, "places_of_extremes", {{"is_max", IsMax}, {"gives_values", 1}}, 2, {1, 2});
  kernel(stream, {dim}, in(input), out(indices), out(values));
}

constexpr std::string_view adding_signature =
    "(Tensor input, Dims? dim=None, bool keepdim=False, *, DType? dtype=None, out) -> output";

// Its gradient is a view and needs no kernel, so python/tiletune/_torch/gradients.py has it.
constexpr ops::Record sum_record{
    .name = "sum",
    .signature = adding_signature,
    .results = [](const Call& c) { return Results{reduced_result(c, type_of_sum(c))}; },
    .launch = [](const Call& c) { sum(c["input"], c.list("dim"), c["output"], c.stream); },
    .autocast = ops::Autocast::float32_result,
    .takes_dtype_from_out = true,
    .serves = "sum.dim_IntList(input, dim, _, _)"};

constexpr ops::Record mean_record{
    .name = "mean",
    .signature = adding_signature,
    .results = [](const Call& c) -> Results {
      const DType dtype = c.get_or("dtype", c["input"].dtype());
      if (!is_floating(dtype) && !c.has("dtype"))
        c.check().fail("input is {}, so it needs a floating-point dtype", name_of(dtype));
      return {reduced_result(c, dtype)};
    },
    .launch = [](const Call& c) { mean(c["input"], c.list("dim"), c["output"], c.stream); },
    .backward = "mean_backward",
    .takes_dtype_from_out = true,
    .serves = "mean.dim(input, dim, _, _)"};

// The gradient is the same all along a reduced dimension, so it has a stride of 0 there.
constexpr ops::Record mean_backward_record{
    .name = "mean_backward",
    .signature =
        "(Tensor grad_output, int[]? dim, int[] input_shape, DType input_dtype) -> grad_input",
    .results = [](const Call& c) -> Results {
      const ReducedDims reduced(c.check(), c.list("input_shape"), c.list("dim"));
      return {reduced.spread(ops::result(c.get<DType>("input_dtype"), c["grad_output"].sizes()))};
    },
    .launch =
        [](const Call& c) {
          if (c["grad_input"].numel() == 0) return;
          const ReducedDims reduced(c.check(), c.list("input_shape"), c.list("dim"));
          const TensorView distinct = ops::result_like(c["grad_output"]);
          div(c["grad_output"], reduced.count(),
              c["grad_input"].as_strided(distinct.sizes(), distinct.strides()), c.stream);
        }};

template <bool IsMax>
constexpr ops::Record extreme_record{
    .name = IsMax ? "amax" : "amin",
    .signature = "(Tensor input, Dims? dim=(), bool keepdim=False, *, out) -> output",
    .results = [](const Call& c) { return Results{reduced_result(c, c["input"].dtype())}; },
    .launch =
        [](const Call& c) { choose<IsMax>(c["input"], c.list("dim"), c["output"], c.stream); },
    .backward = "extreme_backward",
    .serves = IsMax ? "amax(input, dim, _); max(input)" : "amin(input, dim, _); min(input)"};

// The elements that tie for the extreme share its gradient equally.
constexpr ops::Record extreme_backward_record{
    .name = "extreme_backward",
    .signature = "(Tensor grad_output, Tensor input, Tensor output, int[]? dim) -> grad_input",
    .results = [](const Call& c) { return Results{ops::result_like(c["input"])}; },
    .launch =
        [](const Call& c) {
          const TensorView& input = c["input"];
          if (input.numel() == 0) return;
          const ReducedDims reduced(c.check(), input.sizes(), c.list("dim"));
          const Tensor wins(input.sizes(), DType::boolean, input.device(), c.stream);
          const Tensor ties(c["output"].sizes(), DType::int64, input.device(), c.stream);
          eq(input, reduced.spread(c["output"]), wins, c.stream);
          sum(wins, c.list("dim"), ties, c.stream);
          assign(c["grad_input"], reduced.spread(c["grad_output"]) / reduced.spread(ties) * wins,
                 c.stream);
        }};

template <bool IsMax>
constexpr ops::Record place_record{
    .name = IsMax ? "argmax" : "argmin",
    .signature = "(Tensor input, Dim? dim=None, bool keepdim=False, *, out) -> output",
    .results = [](const Call& c) -> Results {
      const ReducedDims reduced(c.check(), c["input"].sizes(),
                                c.has("dim") ? Dims{c.dim()} : Dims{});
      return {ops::result(DType::int64, reduced.result_sizes(c.get<bool>("keepdim")))};
    },
    .launch =
        [](const Call& c) {
          std::optional<int> dim;
          if (c.has("dim")) dim = c.dim();
          locate<IsMax>(c["input"], dim, c["output"], c.stream);
        },
    .serves = IsMax ? "argmax(input, dim, _)" : "argmin(input, dim, _)"};

// Without a dimension, Python's function is amax or amin, and with a tensor maximum or minimum.
template <bool IsMax>
constexpr ops::Record choice_record{
    .name = IsMax ? "max" : "min",
    .signature = ops::choice_signature,
    .results = ops::chosen_values_and_indices,
    .launch =
        [](const Call& c) {
          choose_and_locate<IsMax>(c["input"], c.dim(), c["values"], c["indices"], c.stream);
        },
    .backward = "choice_backward",
    .has_own_function = true,
    .serves = IsMax ? "max.dim(input, dim, _)" : "min.dim(input, dim, _)"};

constexpr ops::Record choice_backward_record{
    .name = "choice_backward",
    .signature =
        "(Tensor grad_values, int dim, Tensor indices, int[] input_shape, DType input_dtype) -> "
        "grad_input",
    .results = ops::gradient_of_input,
    .launch = [](const Call& c) {
      const TensorView& gradient = c["grad_input"];
      const int dim = c.check().dimension(c.dim(), gradient);
      const auto kept = [&](const TensorView& x) {
        return x.rank() < gradient.rank() ? ops::unsqueezed(x, dim) : x;
      };
      gather_backward(kept(c["grad_values"]), dim, kept(c["indices"]), gradient, c.stream);
    }};

const ops::Registration records[] = {
    choice_record<true>,  choice_record<false>,  choice_backward_record,
    sum_record,           mean_record,           mean_backward_record,
    extreme_record<true>, extreme_record<false>, extreme_backward_record,
    place_record<true>,   place_record<false>};

}  // namespace
}  // namespace reductions

void sum(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream) {
  reductions::add_up<false>(input, dims, output, stream);
}

void mean(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream) {
  reductions::add_up<true>(input, dims, output, stream);
}

void amax(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream) {
  reductions::choose<true>(input, dims, output, stream);
}

void amin(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream) {
  reductions::choose<false>(input, dims, output, stream);
}

void max(const TensorView& input, int dim, const TensorView& values, const TensorView& indices,
         Stream stream) {
  reductions::choose_and_locate<true>(input, dim, values, indices, stream);
}

void min(const TensorView& input, int dim, const TensorView& values, const TensorView& indices,
         Stream stream) {
  reductions::choose_and_locate<false>(input, dim, values, indices, stream);
}

void argmax(const TensorView& input, std::optional<int> dim, const TensorView& output,
            Stream stream) {
  reductions::locate<true>(input, dim, output, stream);
}

void argmin(const TensorView& input, std::optional<int> dim, const TensorView& output,
            Stream stream) {
  reductions::locate<false>(input, dim, output, stream);
}

}  // namespace tiletune
