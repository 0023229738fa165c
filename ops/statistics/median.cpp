#include <cmath>

#include "ops/fill.h"
#include "ops/reduced_dims.h"
#include "ops/statistics/lines.h"
#include "tiletune/statistics.h"

namespace tiletune {
namespace ops::medians {
namespace {

KernelSpec spec() {
  const auto valid = [](const Config& c, const Problem& p) {
    const std::int64_t length = next_power_of_two(p.size(0, 1));
    const std::int64_t width = c["threads"] * c["each"];
    const bool fits = width == std::max(length, 32L) || (length > width && width >= 4096);
    return fits && c["each"] * size_of(p.dtype(0)) <= 128 && c["threads"] <= 1 << c["digit_bits"] &&
           (c["digit_bits"] == 8 || length >= 1024);
  };
  const auto plan = [](const Config& c, const Problem& p) {
    const std::int64_t vec = std::min<std::int64_t>(c["each"], lines::widest_vec(p.dtype(0)));
    return Plan{.launches = {{.entry = "tiletune::sorting::median",
                              .config = c.with({{"vec", vec}}),
                              .grid = p.size(0, 0)}}};
  };
  return {.name = "median",
          .source = "#include <tiletune/median.cuh>",
          .options = {"--minimal"},
          .algorithms = {{.space = {{"threads", {32, 64, 128, 256, 512, 1024}, 256},
                                    {"each", {1, 2, 4, 8, 16, 32}, 16},
                                    {"digit_bits", {11, 8}}},
                          .valid = valid,
                          .plan = plan}},
          .tolerance = 0,
          .borrow = true};
}

/// A block for each of a few long rows would leave most of the GPU idle, so those are sorted.
bool are_few_and_long(const TensorView& rows) {
  return rows.size(1) >= 1 << 30 || (rows.size(1) > 65536 && rows.size(0) < 32);
}

void by_sorting(const TensorView& rows, const TensorView& values, const TensorView& indices,
                Stream stream) {
  const Tensor sorted(rows.sizes(), rows.dtype(), rows.device(), stream);
  const Tensor order(rows.sizes(), DType::int64, rows.device(), stream);
  sort(rows, 1, false, sorted, order, stream);
  const std::int64_t last = rows.size(1) - 1;
  const TensorView greatest = selected(sorted, 1, last);
  assign(values, where(isnan(greatest), greatest, selected(sorted, 1, last / 2)), stream);
  const Tensor is_median(rows.sizes(), DType::uint8, rows.device(), stream);
  assign(is_median, bitwise_or(eq(rows, unsqueezed(values, 1)), isnan(rows)), stream);
  argmax(is_median, 1, indices, stream);
}

void of_rows(const TensorView& rows, const TensorView& values, const TensorView& indices,
             Stream stream) {
  if (are_few_and_long(rows)) return by_sorting(rows, values, indices, stream);
  // A block that read down a column would use little of each sector.
  std::optional<Tensor> turned;
  if (rows.stride(1) > 1 && rows.numel() >= 1 << 16)
    copy(rows, turned.emplace(rows.sizes(), rows.dtype(), rows.device(), stream), stream);
  static const Kernel& kernel = *new Kernel(spec());
  kernel(stream, in(turned ? *turned : rows), out(values), out(indices));
}

const Registration records[] = {
    Record{
        .name = "median",
        .signature = choice_signature,
        .results = chosen_values_and_indices,
        .launch =
            [](const Call& c) { median(c["input"], c.dim(), c["values"], c["indices"], c.stream); },
        .backward = "choice_backward",
        .has_own_function = true,
        .serves = "median.dim(input, dim, _)"},
    // Equal elements share its gradient, as they do amax's, whose backward pass wants a `dim`.
    Record{.name = "median_of_all",
           .signature = "(Tensor input, int[]? dim=None) -> output",
           .results = [](const Call& c) { return Results{result(c["input"].dtype(), {})}; },
           .launch =
               [](const Call& c) { median(c["input"], std::nullopt, c["output"], {}, c.stream); },
           .backward = "extreme_backward",
           .has_own_function = true,
           .serves = "median(input)"}};

}  // namespace
}  // namespace ops::medians

void median(const TensorView& input, std::optional<int> dim, const TensorView& values,
            const OptionalTensor& indices, Stream stream) {
  constexpr ops::Checks check("median");
  if (!dim && input.numel() == 0 && is_floating(input.dtype()))
    return ops::fill(values, NAN, stream);
  std::optional<Tensor> unwanted;
  const TensorView places =
      indices ? *indices : unwanted.emplace(values.sizes(), DType::int64, values.device(), stream);
  ops::ReducedDims(check, input.sizes(), dim ? Dims{*dim} : Dims{})
      .check_choice(input, values, places);
  if (values.numel() == 0) return;

  const auto flat_values = ops::Staged::output(values, {values.numel()}, stream);
  const auto flat_places = ops::Staged::output(places, {values.numel()}, stream);
  ops::medians::of_rows(ops::lines_as_rows(check, input, dim, stream), flat_values, flat_places,
                        stream);
  flat_values.finish();
  flat_places.finish();
}

}  // namespace tiletune
