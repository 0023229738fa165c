#include "ops/checks.h"
#include "ops/lines/arrangement.h"
#include "ops/lines/plans.h"
#include "ops/shapes.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace {

void run_cumsum(const TensorView& input, int dim, const TensorView& output, Stream stream) {
  using namespace ops::lines;
  static const Kernel& kernel = make_kernel(
      {.name = "cumsum", .header = "cumsum.cuh", .entry = "cumsum", .work = Work::scan});
  std::array views{input, output};
  const Arrangement lines(views, 1U << dim);
  lines.call(kernel, stream, in(views[0]), out(views[1]));
}

TensorView flipped(const TensorView& tensor, int dim) {
  const std::int64_t stride = tensor.stride(dim);
  return tensor.as_strided(tensor.sizes(), ops::with(tensor.strides(), dim, -stride),
                           stride * (tensor.size(dim) - 1));
}

}  // namespace

void cumsum(const TensorView& input, int dim, const TensorView& output, Stream stream) {
  constexpr ops::Checks check("cumsum");
  dim = check.dimension(dim, input);
  check.is_mapped_from("output", output, {{"input", input}});
  if (input.numel() > 0) run_cumsum(input, dim, output, stream);
}

void cumsum_backward(const TensorView& grad_output, int dim, const TensorView& grad_input,
                     Stream stream) {
  constexpr ops::Checks check("cumsum_backward");
  dim = check.dimension(dim, grad_output);
  check.is_mapped_from("grad_input", grad_input, {{"grad_output", grad_output}});
  if (grad_output.numel() > 0)
    run_cumsum(flipped(ops::at_least_1d(grad_output), dim), dim,
               flipped(ops::at_least_1d(grad_input), dim), stream);
}

}  // namespace tiletune
