#include "ops/checks.h"
#include "ops/lines/arrangement.h"
#include "ops/lines/plans.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace {

template <bool IsLog>
void softmax_forwards(const TensorView& input, int dim, const TensorView& output, Stream stream) {
  using namespace ops::lines;
  constexpr ops::Checks check(IsLog ? "log_softmax" : "softmax");
  dim = check.dimension(dim, input);
  check.is_float("input", input);
  check.is_float("output", output);
  check.is_mapped_from("output", output, {{"input", input}});
  if (input.numel() == 0) return;

  static const Kernel& kernel = make_kernel({.name = check.op(),
                                             .header = "softmax.cuh",
                                             .entry = "softmax",
                                             .work = Work::map,
                                             .constants = {{"is_log", IsLog}},
                                             .summary_size = 2});
  std::array views{input, output};
  const Arrangement lines(views, 1U << dim);
  lines.call(kernel, stream, in(views[0]), out(views[1]));
}

template <bool IsLog>
void softmax_backwards(const TensorView& grad_output, const TensorView& output, int dim,
                       const TensorView& grad_input, Stream stream) {
  using namespace ops::lines;
  constexpr ops::Checks check(IsLog ? "log_softmax_backward" : "softmax_backward");
  dim = check.dimension(dim, output);
  check.is_float("output", output);
  check.is_like("grad_output", grad_output, output.dtype(), output.sizes());
  check.is_float("grad_input", grad_input);
  check.is_mapped_from("grad_input", grad_input,
                       {{"grad_output", grad_output}, {"output", output}});
  if (output.numel() == 0) return;

  static const Kernel& kernel = make_kernel({.name = check.op(),
                                             .header = "softmax.cuh",
                                             .entry = "softmax_backward",
                                             .work = Work::map,
                                             .constants = {{"is_log", IsLog}},
                                             .tiles_held = 2});
  std::array views{output, grad_output, grad_input};
  const Arrangement lines(views, 1U << dim);
  lines.call(kernel, stream, in(views[0]), in(views[1]), out(views[2]));
}

}  // namespace

void softmax(const TensorView& input, int dim, const TensorView& output, Stream stream) {
  softmax_forwards<false>(input, dim, output, stream);
}

void log_softmax(const TensorView& input, int dim, const TensorView& output, Stream stream) {
  softmax_forwards<true>(input, dim, output, stream);
}

void softmax_backward(const TensorView& grad_output, const TensorView& output, int dim,
                      const TensorView& grad_input, Stream stream) {
  softmax_backwards<false>(grad_output, output, dim, grad_input, stream);
}

void log_softmax_backward(const TensorView& grad_output, const TensorView& output, int dim,
                          const TensorView& grad_input, Stream stream) {
  softmax_backwards<true>(grad_output, output, dim, grad_input, stream);
}

}  // namespace tiletune
