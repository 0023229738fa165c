// The records of a product that may need a gradient, and those of its backward pass.

#include "ops/matmul/gradients.h"
#include "ops/matmul/product.h"
#include "ops/record/record.h"

namespace tiletune::ops {
namespace {

Multiplier multiplier_of(const Call& c) { return {c.check(), c.stream, c.get<bool>("precision")}; }

/// `Rank` is what both factors must have, or 0 for any.
template <int Rank>
constexpr Record product_record{
    .name = Rank == 0   ? "matmul"
            : Rank == 2 ? "mm"
                        : "bmm",
    .signature = "(Tensor input, Tensor other, *, full|tf32 precision='full', out) -> output",
    .results = [](const Call& c) -> Results {
      const TensorView& a = c["input"];
      const TensorView& b = c["other"];
      if (Rank != 0 &&
          (a.rank() != Rank || b.rank() != Rank || (Rank == 3 && a.size(0) != b.size(0)))) {
        c.check().fail("the factors have sizes {} and {}, and must be {}", to_string(a.sizes()),
                       to_string(b.sizes()), Rank == 2 ? "matrices" : "equal batches of matrices");
      }
      return {result(a.dtype(), product_sizes(c.check(), a, b))};
    },
    .launch = [](const Call& c) { multiplier_of(c).multiply(c["input"], c["other"], c["output"]); },
    .backward = "matmul_input_backward matmul_other_backward",
    .autocast = Autocast::lowered_inputs,
    .has_own_function = true,
    .serves = Rank == 0 ? "mm(input, other); bmm(input, other)" : "",
    .gains = Gains::if_misaligned,
};

const Registration product_records[] = {product_record<0>, product_record<2>, product_record<3>};

// Each factor has a record of its own, so that a factor is saved only if the other needs a
// gradient.

const Registration matmul_input_backward_record({
    .name = "matmul_input_backward",
    .signature = "(Tensor grad_output, Tensor other, int[] input_shape, int[] input_strides, "
                 "full|tf32 precision) -> grad_input",
    .results = [](const Call& c) -> Results {
      return {factor_gradient(c["other"].dtype(), c.list("input_shape"), c.list("input_strides"))};
    },
    .launch =
        [](const Call& c) {
          multiplier_of(c).left_gradient(c["grad_output"], c["other"], c["grad_input"]);
        },
});

const Registration matmul_other_backward_record({
    .name = "matmul_other_backward",
    .signature = "(Tensor grad_output, Tensor input, int[] other_shape, int[] other_strides, "
                 "full|tf32 precision) -> grad_other",
    .results = [](const Call& c) -> Results {
      return {factor_gradient(c["input"].dtype(), c.list("other_shape"), c.list("other_strides"))};
    },
    .launch =
        [](const Call& c) {
          multiplier_of(c).right_gradient(c["grad_output"], c["input"], c["grad_other"]);
        },
});

}  // namespace
}  // namespace tiletune::ops
