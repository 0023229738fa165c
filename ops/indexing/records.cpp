// The records of scatter_add and gather, each of which is the other's backward pass.

#include "ops/fill.h"
#include "ops/record/record.h"
#include "ops/shapes.h"
#include "tiletune/ops.h"

namespace tiletune::ops {
namespace {

// The gradient of `input` is the output's own, so python/tiletune/_torch/gradients.py has that.
const Registration scatter_add_record({
    .name = "scatter_add",
    .signature = "(Tensor input, Dim dim, Tensor index, Tensor src, *, out) -> output",
    .remark = "16-bit floats accumulate in float32.",
    .results = [](const Call& c) { return Results{result_like(c["input"])}; },
    .launch =
        [](const Call& c) {
          scatter_add(c["input"], c.dim(), c["index"], c["src"], c["output"], c.stream);
        },
    .backward = "scatter_add_backward",
    .autocast = Autocast::widest_inputs,
    .serves = "scatter_add(input, dim, index, src)",
});

// An index that is smaller than `src` reads only its leading corner, and the rest gets zeros.
const Registration scatter_add_backward_record({
    .name = "scatter_add_backward",
    .signature = "(Tensor grad_output, Dim dim, Tensor index, int[] src_shape) -> grad_src",
    .results =
        [](const Call& c) {
          return Results{result(c["grad_output"].dtype(), c.list("src_shape"))};
        },
    .launch =
        [](const Call& c) {
          const TensorView index = at_least_1d(c["index"]);
          const TensorView grad_src = at_least_1d(c["grad_src"]);
          if (index.numel() < grad_src.numel()) fill(grad_src, false, c.stream);
          if (index.numel() == 0) return;
          gather(c["grad_output"], c.dim(), index,
                 grad_src.as_strided(index.sizes(), grad_src.strides()), c.stream);
        },
});

const Registration gather_record({
    .name = "gather",
    .signature = "(Tensor input, Dim dim, Tensor index, *, bool sparse_grad=False, out) -> output",
    .results = [](const Call& c) -> Results {
      if (c.get<bool>("sparse_grad")) c.check().fail("sparse gradients are not supported");
      return {result(c["input"].dtype(), c["index"].sizes())};
    },
    .launch = [](const Call& c) { gather(c["input"], c.dim(), c["index"], c["output"], c.stream); },
    .backward = "gather_backward",
    .serves = "gather(input, dim, index, _)",
});

const Registration gather_backward_record({
    .name = "gather_backward",
    .signature =
        "(Tensor grad_output, Dim dim, Tensor index, int[] input_shape, DType input_dtype) "
        "-> grad_input",
    .results = gradient_of_input,
    .launch =
        [](const Call& c) {
          gather_backward(c["grad_output"], c.dim(), c["index"], c["grad_input"], c.stream);
        },
});

}  // namespace
}  // namespace tiletune::ops
