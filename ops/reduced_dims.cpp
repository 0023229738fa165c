#include "ops/reduced_dims.h"

#include "ops/shapes.h"
#include "tiletune/ops.h"

namespace tiletune::ops {

using lines::has;

ReducedDims::ReducedDims(const Checks& check, const Dims& input_sizes, const Dims& dims)
    : check_(check),
      sizes_(input_sizes),
      along_(dims.empty() ? lines::dims_from(0, sizes_.size())
                          : lines::dim_set(check, dims, sizes_.size())) {}

Dims ReducedDims::result_sizes(bool keepdim) const {
  return lines::sizes_across(sizes_, along_, keepdim);
}

std::int64_t ReducedDims::count() const {
  std::int64_t count = 1;
  for (int dim = 0; dim < sizes_.size(); ++dim) count *= has(along_, dim) ? sizes_[dim] : 1;
  return count;
}

TensorView ReducedDims::spread(const TensorView& result) const {
  return lines::repeated(result, along_, sizes_);
}

void ReducedDims::check_output(const TensorView& input, const TensorView& output) const {
  check_.is_computable("input", input.dtype());
  check_.is_computable("output", output.dtype());
  check_.has_sizes("output", output, result_sizes(output.rank() == input.rank()));
  check_.is_apart("output", output, {{"input", input}});
}

void ReducedDims::check_has_elements() const {
  for (int dim = 0; dim < sizes_.size(); ++dim) {
    if (has(along_, dim) && sizes_[dim] == 0)
      check_.fail("input has sizes {}, and dimension {} has no element to choose",
                  to_string(sizes_), dim);
  }
}

void ReducedDims::check_choice(const TensorView& input, const TensorView& values,
                               const TensorView& indices) const {
  check_.is_computable("input", input.dtype());
  check_.is_like("values", values, input.dtype(), result_sizes(values.rank() == input.rank()));
  check_.is_like("indices", indices, DType::int64, values.sizes());
  check_.is_apart("values", values, {{"input", input}});
  check_.is_apart("indices", indices, {{"input", input}, {"values", values}});
  check_has_elements();
}

void ReducedDims::run(const LineKernel& kernel, const TensorView& input, const TensorView& output,
                      Stream stream) const {
  if (output.numel() > 0) kernel(stream, lines::listed(along_), in(input), out(output));
}

void sum_to_size(const TensorView& input, const TensorView& output, Stream stream) {
  TensorView padded = output;
  while (padded.rank() < input.rank()) padded = unsqueezed(padded, 0);
  Dims dims;
  for (int dim = 0; dim < input.rank(); ++dim) {
    if (padded.size(dim) == 1) dims.push_back(dim);
  }
  if (dims.empty()) return copy(input, padded, stream);
  sum(input, dims, padded, stream);
}

TensorView reduced_result(const Call& call, DType dtype) {
  const ReducedDims reduced(call.check(), call["input"].sizes(), call.list("dim"));
  return result(dtype, reduced.result_sizes(call.get<bool>("keepdim")));
}

Results chosen_values_and_indices(const Call& call) {
  const Dims sizes = ReducedDims(call.check(), call["input"].sizes(), {call.dim()})
                         .result_sizes(call.get<bool>("keepdim"));
  return {result(call["input"].dtype(), sizes), result(DType::int64, sizes)};
}

}  // namespace tiletune::ops
