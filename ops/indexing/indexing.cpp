#include "ops/indexing/indexing.h"

#include "ops/checks.h"
#include "ops/fill.h"
#include "ops/indexing/rules.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace {

using ops::indexing::corner, ops::indexing::reachable;

/// Returns `dim` counted from the front.
int check_index(const ops::Checks& check, const TensorView& index, int dim, std::string_view name,
                const TensorView& table) {
  dim = check.dimension(dim, table);
  check.is_computable(name, table.dtype());
  if (index.numel() == 0) return dim;
  if (index.dtype() != DType::int64 && index.dtype() != DType::int32)
    check.fail("index is {}, and must be int64 or int32", name_of(index.dtype()));

  const Dims own = ops::at_least_1d(index).sizes();
  const Dims limits = ops::at_least_1d(table).sizes();
  if (own.size() != limits.size() ||
      !std::ranges::equal(ops::with(own, dim, 0), limits, std::less_equal{})) {
    check.fail(
        "index has sizes {}, and needs the rank of {}, {}, and no larger size outside dim {}",
        to_string(index.sizes()), name, to_string(table.sizes()), dim);
  }
  if (limits[dim] == 0) check.fail("{} is empty along dim {}, so no index is in range", name, dim);
  return dim;
}

void scatter_in_place(const Kernel& kernel, const TensorView& table, int dim,
                      const TensorView& index, const TensorView& values, Stream stream) {
  std::array views{ops::at_least_1d(values), ops::at_least_1d(index), reachable(table, dim, index)};
  dim = ops::merge_around(views, dim);
  kernel(stream, inout(views[2]), in(views[1]), in(views[0]), keyed(dim), keyed(0));
}

}  // namespace

int ops::indexing::check_scatter(const Checks& check, const TensorView& input, int dim,
                                 const TensorView& index, const TensorView& src) {
  dim = check_index(check, index, dim, "input", input);
  if (src.dtype() != input.dtype())
    check.fail("src is {}, and must be like input, {}", name_of(src.dtype()),
               name_of(input.dtype()));
  if (index.numel() > 0 && !std::ranges::equal(at_least_1d(index).sizes(), at_least_1d(src).sizes(),
                                               std::less_equal{})) {
    check.fail("index has sizes {}, and needs the rank of src, {}, and no larger size",
               to_string(index.sizes()), to_string(src.sizes()));
  }
  return dim;
}

void ops::indexing::scatter_into_zeros(const Kernel& kernel, const TensorView& table, int dim,
                                       const TensorView& index, const TensorView& values,
                                       Stream stream) {
  std::array views{at_least_1d(values), at_least_1d(index), at_least_1d(table)};
  dim = merge_around(views, dim);
  kernel(stream, out(views[2]), in(views[1]), in(views[0]), keyed(dim), keyed(1));
}

void scatter_add(const TensorView& input, int dim, const TensorView& index, const TensorView& src,
                 const TensorView& output, Stream stream) {
  constexpr ops::Checks check("scatter_add");
  dim = ops::indexing::check_scatter(check, input, dim, index, src);
  check.matches_input("output", output, input);
  check.is_apart("output", output, {{"index", index}, {"src", src}});
  check.is_apart_or_same(output, "input", input);
  const bool in_place = output.data() == input.data();
  if (index.numel() == 0) return in_place ? void() : copy(input, output, stream);

  const Dims sizes = ops::at_least_1d(index).sizes();
  static const Kernel& kernel = *new Kernel(ops::indexing::scatter_spec("scatter_add"));
  if (in_place || reachable(output, dim, index).numel() < output.numel()) {
    if (!in_place) copy(input, output, stream);
    return scatter_in_place(kernel, output, dim, index, corner(src, sizes), stream);
  }
  std::array views{corner(src, sizes), ops::at_least_1d(index), ops::at_least_1d(output),
                   ops::at_least_1d(input)};
  dim = ops::merge_around(views, dim);
  kernel(stream, out(views[2]), in(views[1]), in(views[0]), keyed(dim), keyed(0), in(views[3]));
}

void scatter_add_(const TensorView& input, int dim, const TensorView& index, const TensorView& src,
                  Stream stream) {
  scatter_add(input, dim, index, src, input, stream);
}

void gather(const TensorView& input, int dim, const TensorView& index, const TensorView& output,
            Stream stream) {
  constexpr ops::Checks check("gather");
  dim = check_index(check, index, dim, "input", input);
  check.is_like("output", output, input.dtype(), index.sizes());
  check.is_apart("output", output, {{"input", input}, {"index", index}});
  if (index.numel() == 0) return;

  std::array views{ops::at_least_1d(output), ops::at_least_1d(index), reachable(input, dim, index)};
  dim = ops::merge_around(views, dim);
  static const Kernel& kernel = *new Kernel(ops::indexing::gather_spec());
  kernel(stream, in(views[2]), in(views[1]), out(views[0]), keyed(dim));
}

void gather_backward(const TensorView& grad_output, int dim, const TensorView& index,
                     const TensorView& grad_input, Stream stream) {
  constexpr ops::Checks check("gather_backward");
  dim = check_index(check, index, dim, "grad_input", grad_input);
  check.is_like("grad_output", grad_output, grad_input.dtype(), index.sizes());
  check.is_apart("grad_input", grad_input, {{"grad_output", grad_output}, {"index", index}});
  if (index.numel() == 0) return ops::fill(grad_input, false, stream);

  static const Kernel& kernel = *new Kernel(ops::indexing::scatter_spec("gather_backward"));
  if (reachable(grad_input, dim, index).numel() == grad_input.numel())
    return ops::indexing::scatter_into_zeros(kernel, grad_input, dim, index, grad_output, stream);
  ops::fill(grad_input, false, stream);
  scatter_in_place(kernel, grad_input, dim, index, grad_output, stream);
}

}  // namespace tiletune
