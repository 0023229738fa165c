#include <cmath>

#include "ops/fill.h"
#include "ops/lines/built_in.h"
#include "ops/reduced_dims.h"
#include "tiletune/statistics.h"

namespace tiletune {
namespace ops::spread {
namespace {

double degrees_of_freedom(const ReducedDims& reduced, double correction) {
  return std::max(static_cast<double>(reduced.count()) - correction, 0.0);
}

template <bool TakesRoot>
void measure(const TensorView& input, const Dims& dims, double correction, const TensorView& output,
             const OptionalTensor& means, Stream stream) {
  constexpr Checks check(TakesRoot ? "std" : "var");
  const ReducedDims reduced(check, input.sizes(), dims);
  check.is_float("input", input);
  check.is_float("output", output);
  reduced.check_output(input, output);
  if (means) {
    check.is_like("mean", *means, statistics_type(output.dtype()), output.sizes());
    check.is_apart("mean", *means, {{"input", input}, {"output", output}});
  }
  if (input.numel() == 0) {
    if (means) fill(*means, NAN, stream);
    return fill(output, NAN, stream);
  }
  static const LineKernel& kernel = lines::built_in(check.op(), "variance.cuh", "variance",
                                                    {.work = LineWork::reduce,
                                                     .per_line = {1, 2},
                                                     .summary_size = 3,
                                                     .constants = {{"takes_root", TakesRoot}}});
  kernel(stream, lines::listed(reduced.along()), in(input), out(output),
         out(means.value_or(lines::absent())), degrees_of_freedom(reduced, correction));
}

template <bool TakesRoot>
constexpr Record record{
    .name = TakesRoot ? "std" : "var",
    .signature =
        "(Tensor input, Dims? dim=None, float? correction=1, bool keepdim=False, *, out; DType? "
        "dtype=None) -> output, mean?",
    .results = [](const Call& c) -> Results {
      const DType dtype = c.get_or("dtype", c["input"].dtype());
      return {reduced_result(c, dtype), reduced_result(c, statistics_type(dtype))};
    },
    .launch =
        [](const Call& c) {
          measure<TakesRoot>(c["input"], c.list("dim"), c.get_or("correction", 1.0), c["output"],
                             c.optional("mean"), c.stream);
        },
    .backward = TakesRoot ? "std_backward" : "var_backward",
    .has_own_function = true,
    .serves = TakesRoot ? "std.correction(input, dim, correction, _)"
                        : "var.correction(input, dim, correction, _)"};

template <bool TakesRoot>
void differentiate(const Call& c) {
  const ReducedDims reduced(c.check(), c["input"].sizes(), c.list("dim"));
  const TensorView grad = reduced.spread(c["grad_output"]);
  const TensorView means = reduced.spread(c["mean"]);
  const double share = 1 / degrees_of_freedom(reduced, c.get_or("correction", 1.0));
  if constexpr (TakesRoot) {
    // A constant line gets a gradient of 0, though the root's slope is infinite there.
    const TensorView root = reduced.spread(c["output"]);
    assign(c["grad_input"], (c["input"] - means) * where(eq(root, 0), 0, grad / root) * share,
           c.stream);
  } else {
    assign(c["grad_input"], (c["input"] - means) * grad * (2 * share), c.stream);
  }
}

template <bool TakesRoot>
constexpr Record backward_record{
    .name = record<TakesRoot>.backward,
    .signature = TakesRoot ? "(Tensor grad_output, Tensor input, Tensor output, Tensor mean, "
                             "int[]? dim, float? correction) -> grad_input"
                           : "(Tensor grad_output, Tensor input, Tensor mean, int[]? dim, float? "
                             "correction) -> grad_input",
    .results = [](const Call& c) { return Results{result_in_order_of(c["input"])}; },
    .launch = differentiate<TakesRoot>};

const Registration records[] = {record<false>, record<true>, backward_record<false>,
                                backward_record<true>};

}  // namespace
}  // namespace ops::spread

void var(const TensorView& input, const Dims& dims, double correction, const TensorView& output,
         const OptionalTensor& mean, Stream stream) {
  ops::spread::measure<false>(input, dims, correction, output, mean, stream);
}

void standard_deviation(const TensorView& input, const Dims& dims, double correction,
                        const TensorView& output, const OptionalTensor& mean, Stream stream) {
  ops::spread::measure<true>(input, dims, correction, output, mean, stream);
}

}  // namespace tiletune
