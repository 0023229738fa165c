#include <cmath>

#include "ops/checks.h"
#include "ops/fill.h"
#include "ops/lines/arrangement.h"
#include "ops/lines/plans.h"
#include "ops/staging.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace reductions {
namespace {

using namespace ops::lines;

/// Checks the call, and returns the reduced dimensions.
DimSet check_call(const ops::Checks& check, const TensorView& input, const Dims& dims,
                  const TensorView& output) {
  DimSet along = dims.empty() ? dims_from(0, input.rank()) : 0;
  for (const std::int64_t given : dims) {
    const int dim = check.dimension(given, input);
    if (has(along, dim))
      check.fail("dim is {}, which names dimension {} twice", to_string(dims), dim);
    along |= 1U << dim;
  }

  Dims dropped;
  Dims kept;
  for (int dim = 0; dim < input.rank(); ++dim) {
    if (!has(along, dim)) dropped.push_back(input.size(dim));
    kept.push_back(has(along, dim) ? 1 : input.size(dim));
  }
  check.has_sizes("output", output, output.rank() == input.rank() ? kept : dropped);
  check.is_apart("output", output, {{"input", input}});
  return along;
}

void check_has_elements(const ops::Checks& check, const TensorView& input, DimSet along) {
  for (int dim = 0; dim < input.rank(); ++dim) {
    if (has(along, dim) && input.size(dim) == 0)
      check.fail("input has sizes {}, and dimension {} has no element to choose",
                 to_string(input.sizes()), dim);
  }
}

const Kernel& kernel_of(const ops::Checks& check, std::string_view entry, Config constants,
                        int summary_size = 1) {
  return make_kernel({.name = check.op(),
                      .header = "reduction.cuh",
                      .entry = entry,
                      .work = Work::reduce,
                      .constants = std::move(constants),
                      .summary_size = summary_size});
}

void run(const Kernel& kernel, const TensorView& input, DimSet along, const TensorView& output,
         Stream stream) {
  if (output.numel() == 0) return;
  std::array views{input, repeated(output, along, input.sizes())};
  const Arrangement lines(views, along);
  lines.call(kernel, stream, in(views[0]), out(lines.per_line(views[1])));
}

template <bool IsMean>
void add_up(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream) {
  constexpr ops::Checks check(IsMean ? "mean" : "sum");
  const DimSet along = check_call(check, input, dims, output);
  if (IsMean) check.is_float("output", output);
  if (input.numel() == 0) return ops::fill(output, IsMean ? Scalar(NAN) : Scalar(false), stream);

  static const Kernel& kernel = kernel_of(check, "sums", {{"is_mean", IsMean}});
  run(kernel, input, along, output, stream);
}

template <bool IsMax>
void choose(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream) {
  constexpr ops::Checks check(IsMax ? "amax" : "amin");
  const DimSet along = check_call(check, input, dims, output);
  check.is_like("output", output, input.dtype(), output.sizes());
  check_has_elements(check, input, along);

  static const Kernel& kernel = kernel_of(check, "extremes", {{"is_max", IsMax}});
  run(kernel, input, along, output, stream);
}

template <bool IsMax>
void locate(const TensorView& input, std::optional<int> dim, const TensorView& output,
            Stream stream) {
  constexpr ops::Checks check(IsMax ? "argmax" : "argmin");
  const DimSet along = check_call(check, input, dim ? Dims{*dim} : Dims{}, output);
  check.is_like("output", output, DType::int64, output.sizes());
  check_has_elements(check, input, along);

  static const Kernel& kernel = kernel_of(check, "places_of_extremes", {{"is_max", IsMax}}, 2);
  if (dim) return run(kernel, input, along, output, stream);
  run(kernel, ops::Staged::input(input, {input.numel()}, stream), 1, output.as_strided({}, {}),
      stream);
}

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

void argmax(const TensorView& input, std::optional<int> dim, const TensorView& output,
            Stream stream) {
  reductions::locate<true>(input, dim, output, stream);
}

void argmin(const TensorView& input, std::optional<int> dim, const TensorView& output,
            Stream stream) {
  reductions::locate<false>(input, dim, output, stream);
}

}  // namespace tiletune
