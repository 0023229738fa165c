// bincount, as a scatter of ones or of the weights.

#include "ops/fill.h"
#include "ops/record/record.h"
#include "ops/shapes.h"
#include "tiletune/statistics.h"

namespace tiletune {
namespace ops::counts {
namespace {

/// The tensor itself, or a copy in another type that `storage` holds.
TensorView converted(const TensorView& x, DType dtype, std::optional<Tensor>& storage,
                     Stream stream) {
  if (x.dtype() == dtype) return x;
  copy(x, storage.emplace(x.sizes(), dtype, x.device(), stream), stream);
  return *storage;
}

// The number of bins depends on the data, so Python's function finds it, and passes it as
// `minlength`.
const Registration record({
    .name = "bincount",
    .signature = "(Tensor input, Tensor? weights=None, *, int minlength) -> output",
    .results = [](const Call& c) -> Results {
      const auto bins = c.get<std::int64_t>("minlength");
      if (bins < 0) c.check().fail("minlength is {}, and must not be negative", bins);
      if (!c.has("weights")) return {result(DType::int64, {bins})};
      return {
          result(c["weights"].dtype() == DType::float32 ? DType::float32 : DType::float64, {bins})};
    },
    .launch =
        [](const Call& c) { bincount(c["input"], c.optional("weights"), c["output"], c.stream); },
    .constants = "weights",
    .has_own_function = true,
});

}  // namespace
}  // namespace ops::counts

void bincount(const TensorView& input, const OptionalTensor& weights, const TensorView& output,
              Stream stream) {
  using ops::counts::converted;
  constexpr ops::Checks check("bincount");
  if (input.rank() != 1 || is_floating(input.dtype()) || input.dtype() == DType::boolean)
    check.fail("input is {}{}, and must be a vector of integers", name_of(input.dtype()),
               to_string(input.sizes()));
  if (weights) check.has_sizes("weights", *weights, input.sizes());
  if (weights) check.is_float("output", output);
  check.is_like("output", output, weights ? output.dtype() : DType::int64, {output.numel()});
  check.is_apart("output", output, {{"input", input}, {"weights", weights.value_or(input)}});

  std::optional<Tensor> wide_input;
  std::optional<Tensor> wide_weights;
  const bool is_index = input.dtype() == DType::int32;
  const TensorView index =
      converted(input, is_index ? DType::int32 : DType::int64, wide_input, stream);
  if (weights)
    return gather_backward(converted(*weights, output.dtype(), wide_weights, stream), 0, index,
                           output, stream);

  // Shared memory adds 32 bits in one instruction, and 64 only in a loop.
  const DType counter = input.numel() <= INT32_MAX ? DType::int32 : DType::int64;
  const Tensor one({}, counter, input.device(), stream);
  const Tensor counts(output.sizes(), counter, input.device(), stream);
  ops::fill(one, 1, stream);
  gather_backward(one.as_strided(input.sizes(), {0}), 0, index, counts, stream);
  copy(counts, output, stream);
}

}  // namespace tiletune
