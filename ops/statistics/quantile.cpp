// quantile, as a sort and two gathers.

#include "ops/fill.h"
#include "ops/reduced_dims.h"
#include "ops/statistics/lines.h"
#include "tiletune/statistics.h"

namespace tiletune {
namespace ops::quantiles {
namespace {

constexpr Checks check("quantile");

Dims output_sizes(const TensorView& input, const OptionalTensor& q, std::optional<int> dim,
                  bool keepdim) {
  if (input.dtype() != DType::float32 && input.dtype() != DType::float64)
    check.fail("input is {}, and must be float32 or float64", name_of(input.dtype()));
  if (input.numel() == 0)
    check.fail("input has sizes {}, and must not be empty", to_string(input.sizes()));
  if (q && (q->rank() > 1 || q->dtype() != input.dtype())) {
    check.fail("q is {}{}, and must be 0-dim or a vector, of input's type, {}", name_of(q->dtype()),
               to_string(q->sizes()), name_of(input.dtype()));
  }
  const Dims sizes =
      ReducedDims(check, input.sizes(), dim ? Dims{*dim} : Dims{}).result_sizes(keepdim);
  return q && q->rank() == 1 ? inserted(sizes, 0, q->size(0)) : sizes;
}

/// The sizes of the output as a matrix with a row for each q and a column for each line.
Dims by_quantile(const TensorView& output, std::int64_t count) {
  return {count, output.numel() / count};
}

/// What the backward pass needs. Each is two tensors like the output, one after the other.
struct Neighbours {
  /// Where in its line each of the two values lies that a result is between.
  OptionalTensor places;
  /// The second value's share, and the result's slope in q.
  OptionalTensor terms;
};

void interpolate(const TensorView& rows, const TensorView& q, Interpolation how,
                 const TensorView& output, const Neighbours& kept, Stream stream) {
  const auto temporary = [&](const Dims& sizes, DType dtype) {
    return Tensor(sizes, dtype, rows.device(), stream);
  };
  const Tensor sorted = temporary(rows.sizes(), rows.dtype());
  const Tensor order = temporary(rows.sizes(), DType::int64);
  sort(rows, 1, false, sorted, order, stream);

  // From here on, tensors have a row for each q and a column for each line. NaN is sorted last, and
  // wins.
  const std::int64_t last = rows.size(1) - 1;
  // PyTorch rounds a rank to the input's type, and refuses lines that float32 cannot count through.
  const bool is_long = last >= 1 << 24;
  const Tensor exact = temporary(output.sizes(), is_long ? DType::float64 : rows.dtype());
  const TensorView column = q.as_strided({q.numel(), 1}, {at_least_1d(q).stride(0), 0});
  // The gather reports the rank -1, which stands for a q that is not from 0 to 1.
  const auto rank_of = [&](const auto& fractions) {
    assign(exact,
           where(bitwise_and(ge(column, 0), le(column, 1)),
                 where(isnan(selected(sorted, 1, last)), last, fractions * last), -1),
           stream);
  };
  is_long ? rank_of(cast<DType::float64>(column)) : rank_of(column);
  const Tensor ranks = temporary(inserted(output.sizes(), 0, 2), DType::int64);
  const auto rank = [&](Interpolation way) {
    return cast<DType::int64>(
        where(way == Interpolation::nearest, round(exact),
              where(way == Interpolation::higher, ceil(exact), floor(exact))));
  };
  const bool is_between = how == Interpolation::linear || how == Interpolation::midpoint;
  assign({selected(ranks, 0), selected(ranks, 1)},
         std::tuple(rank(how), rank(is_between ? Interpolation::higher : how)), stream);

  const auto pick = [&](const TensorView& from, const TensorView& to) {
    const Dims sizes{2 * output.size(0), output.size(1)};
    gather(transposed(from), 0, reshaped(ranks, sizes).value(), reshaped(to, sizes).value(),
           stream);
  };
  const Tensor ends = temporary(ranks.sizes(), rows.dtype());
  pick(sorted, ends);
  const TensorView low = selected(ends, 0);
  const TensorView high = selected(ends, 1);
  const auto share = where(how == Interpolation::linear, exact - floor(exact), 0.5);
  // As PyTorch's lerp, it starts from the nearer end.
  is_between
      ? assign(output,
               where(share < 0.5, low + share * (high - low), high - (high - low) * (1 - share)),
               stream)
      : copy(low, output, stream);

  if (!kept.places || !kept.terms) return;
  pick(order, *kept.places);
  const TensorView terms = reshaped(*kept.terms, ranks.sizes()).value();
  assign({selected(terms, 0), selected(terms, 1)},
         std::tuple(share, where(how == Interpolation::linear, (high - low) * last, 0)), stream);
}

void run(const TensorView& input, const TensorView& q, std::optional<int> dim, Interpolation how,
         const TensorView& output, const Neighbours& kept, Stream stream) {
  check.is_like("output", output, input.dtype(),
                output_sizes(input, q, dim, output.rank() == input.rank() + q.rank()));
  check.is_apart("output", output, {{"input", input}, {"q", q}});
  if (output.numel() == 0) return;
  const Staged matrix = Staged::output(output, by_quantile(output, q.numel()), stream);
  interpolate(lines_as_rows(check, input, dim, stream), q, how, matrix, kept, stream);
  matrix.finish();
}

std::optional<int> dim_of(const Call& c) {
  return c.has("dim") ? std::optional(c.dim()) : std::nullopt;
}

void launch(const Call& c) {
  std::optional<Tensor> number;
  if (!c.has("fractions")) {
    const auto q = c.get<double>("q");
    if (!(q >= 0 && q <= 1)) check.fail("q is {}, and must be from 0 to 1", q);
    fill(number.emplace(Dims{}, c["input"].dtype(), c["input"].device(), c.stream), q, c.stream);
  }
  run(c["input"], number ? *number : c["fractions"], dim_of(c),
      c.get<Interpolation>("interpolation"), c["output"],
      {c.optional("places"), c.optional("terms")}, c.stream);
}

void differentiate(const Call& c) {
  const TensorView& input = c["grad_input"];
  const std::int64_t count = c.has("fractions") ? c["fractions"].numel() : 1;
  if (count == 0) return fill(input, 0, c.stream);
  const Dims sizes = by_quantile(c["grad_output"], count);
  const Staged grad = Staged::input(c["grad_output"], sizes, c.stream);
  const Staged terms = Staged::input(c["terms"], inserted(sizes, 0, 2), c.stream);
  const TensorView share = selected(terms, 0);
  if (c.has("grad_fractions")) {
    const TensorView column = reshaped(c["grad_fractions"], {count, 1}).value();
    assign(column, row_sum(grad * selected(terms, 1)), c.stream);
  }

  const Dims both{2 * count, sizes[1]};
  const Tensor parts(both, input.dtype(), input.device(), c.stream);
  assign({narrowed(parts, 0, 0, count), narrowed(parts, 0, count, count)},
         std::tuple(grad * (1 - share), grad * share), c.stream);
  const TensorView moved =
      c.has("dim") ? with_dim_moved(at_least_1d(input), check.dimension(c.dim(), input), 0) : input;
  const Staged columns = Staged::output(moved, {input.numel() / sizes[1], sizes[1]}, c.stream);
  gather_backward(parts, 0, Staged::input(c["places"], both, c.stream), columns, c.stream);
  columns.finish();
}

// A tensor q comes as `fractions`. It gives the result a dimension, so `dim` is no `Dim`.
const Registration records[] = {
    Record{.name = "quantile",
           .signature = "(Tensor input, Tensor? fractions=None, float q=0.5, int? dim=None, bool "
                        "keepdim=False, *, "
                        "linear|lower|higher|midpoint|nearest interpolation='linear', out) -> "
                        "output, places?, terms?",
           .results = [](const Call& c) -> Results {
             const DType dtype = c["input"].dtype();
             const Dims sizes = output_sizes(c["input"], c.optional("fractions"), dim_of(c),
                                             c.get<bool>("keepdim"));
             const Dims both = inserted(
                 output_sizes(c["input"], c.optional("fractions"), dim_of(c), false), 0, 2);
             return {result(dtype, sizes), result(DType::int64, both), result(dtype, both)};
           },
           .launch = launch,
           .backward = "quantile_backward",
           .has_own_function = true},
    Record{.name = "quantile_backward",
           .signature =
               "(Tensor grad_output, Tensor? fractions, int? dim, Tensor places, Tensor terms, "
               "int[] input_shape, DType input_dtype) -> grad_input, grad_fractions?",
           .results = [](const Call& c) -> Results {
             return {gradient_of_input(c)[0],
                     result_like(c.optional("fractions").value_or(c["terms"]))};
           },
           .launch = differentiate}};

}  // namespace
}  // namespace ops::quantiles

void quantile(const TensorView& input, const TensorView& q, std::optional<int> dim,
              Interpolation interpolation, const TensorView& output, Stream stream) {
  ops::quantiles::run(input, q, dim, interpolation, output, {}, stream);
}

}  // namespace tiletune
