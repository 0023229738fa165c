// The record of a product that may need a gradient, and those of its backward pass.

#include "ops/elementwise/iteration.h"
#include "ops/matmul/product.h"
#include "ops/record/record.h"
#include "ops/reduced_dims.h"
#include "ops/shapes.h"
#include "ops/staging.h"
#include "tiletune/ops.h"

namespace tiletune::ops {
namespace {

void multiply(const Call& c, const TensorView& left, const TensorView& right,
              const TensorView& output) {
  c.get<bool>("precision") ? matmul_tf32(left, right, output, c.stream)
                           : matmul(left, right, output, c.stream);
}

TensorView transposed(const TensorView& matrices) {
  return matrices.as_strided(with_last_two_swapped(matrices.sizes()),
                             with_last_two_swapped(matrices.strides()));
}

bool is_column_major(const Dims& strides) {
  return strides.size() > 1 && strides[strides.size() - 2] == 1 && strides[strides.size() - 1] != 1;
}

/// A factor's gradient has the factor's own layout, or accumulating it would cost a transposing
/// copy.
TensorView gradient_like(const Call& c, const Dims& sizes, const Dims& strides) {
  const DType dtype = c["grad_output"].dtype();
  return is_column_major(strides) ? transposed(result(dtype, with_last_two_swapped(sizes)))
                                  : result(dtype, sizes);
}

/// The matrices of a batch, one on top of another.
Staged stacked(const TensorView& matrices, const Dims& batch, Stream stream) {
  Dims sizes = batch;
  sizes.push_back(matrices.size(-2));
  const std::int64_t rows = result(matrices.dtype(), sizes).numel();
  sizes.push_back(matrices.size(-1));
  return Staged::input(matrices.as_strided(sizes, broadcast_strides(matrices, sizes)),
                       {rows, matrices.size(-1)}, stream);
}

/// `left @ right`, summed over the batch dimensions along which the gradient's factor was
/// broadcast.
void multiply_and_sum(const Call& c, const TensorView& left, const TensorView& right,
                      const TensorView& gradient) {
  if (gradient.numel() == 0) return;
  if (is_column_major(gradient.strides()) && gradient.size(-1) > 1)
    return multiply_and_sum(c, transposed(right), transposed(left), transposed(gradient));

  const Dims sizes = product_sizes(c.check(), left, right);
  if (sizes == gradient.sizes()) return multiply(c, left, right, gradient);

  const Dims matrix{gradient.size(-2), gradient.size(-1)};
  if (gradient.numel() == matrix[0] * matrix[1]) {
    // One product over the whole batch needs no matrix for each of its members.
    const Dims batch(std::span(sizes.begin(), sizes.size() - 2));
    return multiply(c, transposed(stacked(transposed(left), batch, c.stream)),
                    stacked(right, batch, c.stream), reshaped(gradient, matrix).value());
  }
  const Tensor each(sizes, gradient.dtype(), gradient.device(), c.stream);
  multiply(c, left, right, each);
  sum_to_size(each, gradient, c.stream);
}

/// The tensors of a backward pass as matrices: a vector on the left is a row, and one on the right
/// is a column. One of the two factors is a gradient that is yet to be written.
struct AsMatrices {
  AsMatrices(const TensorView& left, const TensorView& right, const TensorView& grad_output)
      : input(left.rank() == 1 ? unsqueezed(left, 0) : left),
        other(right.rank() == 1 ? unsqueezed(right, 1) : right),
        grad(right.rank() == 1 ? unsqueezed(grad_output, grad_output.rank()) : grad_output) {
    if (left.rank() == 1) grad = unsqueezed(grad, grad.rank() - 1);
  }

  TensorView input, other, grad;
};

const Registration matmul_record({
    .name = "matmul",
    .signature = "(Tensor input, Tensor other, *, full|tf32 precision='full', out) -> output",
    .results = [](const Call& c) -> Results {
      return {result(c["input"].dtype(), product_sizes(c.check(), c["input"], c["other"]))};
    },
    .launch = [](const Call& c) { multiply(c, c["input"], c["other"], c["output"]); },
    .backward = "matmul_input_backward matmul_other_backward",
    .autocast = Autocast::lowered_inputs,
    .has_own_function = true,
    .serves = "mm(input, other); bmm(input, other)",
    .gains = Gains::if_misaligned,
});

const Registration addmm_record({
    .name = "addmm",
    .signature = "(Tensor bias, Tensor input, Tensor other) -> output",
    .launch =
        [](const Call& c) {
          assign(c["output"], matmul(c["input"], c["other"]) + c["bias"], c.stream);
        },
    .serves = "addmm(bias, input, other)",
    .gains = Gains::if_misaligned,
});

// Each factor has a record of its own, so that a factor is saved only if the other needs a
// gradient.

const Registration matmul_input_backward_record({
    .name = "matmul_input_backward",
    .signature = "(Tensor grad_output, Tensor other, int[] input_shape, int[] input_strides, "
                 "full|tf32 precision) -> grad_input",
    .results = [](const Call& c) -> Results {
      return {gradient_like(c, c.list("input_shape"), c.list("input_strides"))};
    },
    .launch =
        [](const Call& c) {
          const AsMatrices m(c["grad_input"], c["other"], c["grad_output"]);
          multiply_and_sum(c, m.grad, transposed(m.other), m.input);
        },
});

const Registration matmul_other_backward_record({
    .name = "matmul_other_backward",
    .signature = "(Tensor grad_output, Tensor input, int[] other_shape, int[] other_strides, "
                 "full|tf32 precision) -> grad_other",
    .results = [](const Call& c) -> Results {
      return {gradient_like(c, c.list("other_shape"), c.list("other_strides"))};
    },
    .launch =
        [](const Call& c) {
          const AsMatrices m(c["input"], c["grad_other"], c["grad_output"]);
          multiply_and_sum(c, transposed(m.input), m.grad, m.other);
        },
});

}  // namespace
}  // namespace tiletune::ops
