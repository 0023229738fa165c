#include "ops/checks.h"
#include "ops/record/record.h"
#include "ops/shapes.h"
#include "ops/sort/plans.h"
#include "tiletune/statistics.h"

namespace tiletune {
namespace {

/// With `dim` last, after at least one other.
TensorView as_lines(const TensorView& tensor, int dim) {
  const auto moved = [dim](const Dims& dims) {
    Dims others = dims.size() == 1 ? Dims{1} : ops::without(dims, dim);
    others.push_back(dims[dim]);
    return others;
  };
  return tensor.as_strided(moved(tensor.sizes()), moved(tensor.strides()));
}

Dims sizes_of_top(const ops::Checks& check, const TensorView& input, std::int64_t k, int dim) {
  dim = check.dimension(dim, input);
  const std::int64_t length = input.rank() == 0 ? 1 : input.size(dim);
  if (k < 0 || k > length) check.fail("k is {}, and must be from 0 to {}", k, length);
  return input.rank() == 0 ? Dims{} : ops::with(input.sizes(), dim, k);
}

/// The first k of each line in order, or all of it.
void put_in_order(const ops::Checks& check, const Kernel& kernel, const TensorView& input,
                  std::optional<std::int64_t> k, int dim, bool descending,
                  const OptionalTensor& values, const TensorView& indices, Stream stream) {
  dim = check.dimension(dim, input);
  const Dims sizes = k ? sizes_of_top(check, input, *k, dim) : input.sizes();
  check.is_computable("input", input.dtype());
  check.is_like("indices", indices, DType::int64, sizes);
  check.is_apart("indices", indices, {{"input", input}});
  if (values) {
    check.is_like("values", *values, input.dtype(), sizes);
    check.is_apart("values", *values, {{"input", input}, {"indices", indices}});
  }
  if (indices.numel() == 0) return;

  std::array views{ops::at_least_1d(input), ops::at_least_1d(values.value_or(indices)),
                   ops::at_least_1d(indices)};
  dim = ops::merge_around(views, dim);
  kernel(stream, in(as_lines(views[0], dim)), out(values ? as_lines(views[1], dim) : TensorView()),
         out(as_lines(views[2], dim)), descending);
}

ops::Results values_and_indices(const ops::Call& c, const Dims& sizes) {
  return {ops::result(c["input"].dtype(), sizes), ops::result(DType::int64, sizes)};
}

const ops::Registration topk_record({
    .name = "topk",
    .signature = "(Tensor input, int k, Dim? dim=-1, bool largest=True, bool sorted=True, *, out) "
                 "-> values, indices",
    .remark = "The results are always sorted, and ties go to the lower index.",
    .results =
        [](const ops::Call& c) {
          return values_and_indices(
              c, sizes_of_top(c.check(), c["input"], c.get<std::int64_t>("k"), c.dim(-1)));
        },
    .launch =
        [](const ops::Call& c) {
          topk(c["input"], c.get<std::int64_t>("k"), c.dim(-1), c.get<bool>("largest"), c["values"],
               c["indices"], c.stream);
        },
    .backward = "sort_backward",
    .serves = "topk(input, k, dim, largest)",
});

const ops::Registration sort_record({
    .name = "sort",
    .signature = "(Tensor input, Dim dim=-1, bool descending=False, *, bool? stable=False, out) "
                 "-> values, indices",
    .remark = "It is always stable.",
    .results = [](const ops::Call& c) { return values_and_indices(c, c["input"].sizes()); },
    .launch =
        [](const ops::Call& c) {
          sort(c["input"], c.dim(), c.get<bool>("descending"), c["values"], c["indices"], c.stream);
        },
    .backward = "sort_backward",
    .serves = "sort.stable(input, _, dim, descending)",
});

const ops::Registration argsort_record({
    .name = "argsort",
    .signature =
        "(Tensor input, Dim dim=-1, bool descending=False, *, bool? stable=False, out) -> indices",
    .remark = "It is always stable.",
    .results =
        [](const ops::Call& c) {
          return ops::Results{ops::result(DType::int64, c["input"].sizes())};
        },
    .launch =
        [](const ops::Call& c) {
          argsort(c["input"], c.dim(), c.get<bool>("descending"), c["indices"], c.stream);
        },
});

const ops::Registration msort_record({
    .name = "msort",
    .signature = "(Tensor input, *, out) -> values, indices?",
    .results = [](const ops::Call& c) { return values_and_indices(c, c["input"].sizes()); },
    .launch =
        [](const ops::Call& c) {
          c.has("indices") ? sort(c["input"], 0, false, c["values"], c["indices"], c.stream)
                           : msort(c["input"], c["values"], c.stream);
        },
    .backward = "msort_backward",
});

const ops::Registration msort_backward_record({
    .name = "msort_backward",
    .signature =
        "(Tensor grad_values, Tensor indices, int[] input_shape, DType input_dtype) -> grad_input",
    .results = ops::gradient_of_input,
    .launch =
        [](const ops::Call& c) {
          gather_backward(c["grad_values"], 0, c["indices"], c["grad_input"], c.stream);
        },
});

const ops::Registration sort_backward_record({
    .name = "sort_backward",
    .signature =
        "(Tensor grad_values, Dim? dim, Tensor indices, int[] input_shape, DType input_dtype) "
        "-> grad_input",
    .results = ops::gradient_of_input,
    .launch =
        [](const ops::Call& c) {
          gather_backward(c["grad_values"], c.dim(-1), c["indices"], c["grad_input"], c.stream);
        },
});

}  // namespace

void topk(const TensorView& input, std::int64_t k, int dim, bool largest, const TensorView& values,
          const TensorView& indices, Stream stream) {
  static const Kernel& kernel = ops::sorting::make_kernel("topk");
  put_in_order(ops::Checks("topk"), kernel, input, k, dim, largest, values, indices, stream);
}

void sort(const TensorView& input, int dim, bool descending, const TensorView& values,
          const TensorView& indices, Stream stream) {
  static const Kernel& kernel = ops::sorting::make_kernel("sort");
  put_in_order(ops::Checks("sort"), kernel, input, std::nullopt, dim, descending, values, indices,
               stream);
}

void msort(const TensorView& input, const TensorView& output, Stream stream) {
  sort(input, 0, false, output, Tensor(input.sizes(), DType::int64, input.device(), stream),
       stream);
}

void argsort(const TensorView& input, int dim, bool descending, const TensorView& indices,
             Stream stream) {
  static const Kernel& kernel = ops::sorting::make_kernel("argsort");
  put_in_order(ops::Checks("argsort"), kernel, input, std::nullopt, dim, descending, std::nullopt,
               indices, stream);
}

}  // namespace tiletune
