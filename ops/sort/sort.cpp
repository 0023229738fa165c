#include "ops/checks.h"
#include "ops/shapes.h"
#include "ops/sort/plans.h"
#include "tiletune/ops.h"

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

/// The first k of each line in order, or all of it.
void put_in_order(const ops::Checks& check, const Kernel& kernel, const TensorView& input,
                  std::optional<std::int64_t> k, int dim, bool descending,
                  const OptionalTensor& values, const TensorView& indices, Stream stream) {
  dim = check.dimension(dim, input);
  const std::int64_t length = ops::at_least_1d(input).size(dim);
  if (k && (*k < 0 || *k > length)) check.fail("k is {}, and must be from 0 to {}", *k, length);
  const Dims sizes = input.rank() == 0 ? Dims{} : ops::with(input.sizes(), dim, k.value_or(length));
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

void argsort(const TensorView& input, int dim, bool descending, const TensorView& indices,
             Stream stream) {
  static const Kernel& kernel = ops::sorting::make_kernel("argsort");
  put_in_order(ops::Checks("argsort"), kernel, input, std::nullopt, dim, descending, std::nullopt,
               indices, stream);
}

}  // namespace tiletune
