#include "ops/matmul/gradients.h"

#include "ops/elementwise/iteration.h"
#include "ops/matmul/product.h"
#include "ops/reduced_dims.h"
#include "ops/staging.h"
#include "tiletune/ops.h"

namespace tiletune::ops {
namespace {

bool is_column_major(const Dims& strides) {
  return strides.size() > 1 && strides[strides.size() - 2] == 1 && strides[strides.size() - 1] != 1;
}

/// The matrices of a batch, one on top of another.
Staged stacked(const TensorView& matrices, const Dims& batch, Stream stream) {
  Dims sizes = batch;
  sizes.push_back(matrices.size(-2));
  const std::int64_t rows = TensorView(nullptr, matrices.dtype(), sizes).numel();
  sizes.push_back(matrices.size(-1));
  return Staged::input(broadcast_to(matrices, sizes), {rows, matrices.size(-1)}, stream);
}

/// `left @ right`, summed over the batch dimensions along which the gradient's factor was
/// broadcast.
void multiply_and_sum(const Multiplier& by, const TensorView& left, const TensorView& right,
                      const TensorView& gradient) {
  if (gradient.numel() == 0) return;
  if (is_column_major(gradient.strides()) && gradient.size(-1) > 1)
    return multiply_and_sum(by, transposed(right), transposed(left), transposed(gradient));

  const Dims sizes = product_sizes(by.check, left, right);
  if (sizes == gradient.sizes()) return by.multiply(left, right, gradient);

  const Dims matrix{gradient.size(-2), gradient.size(-1)};
  if (gradient.numel() == matrix[0] * matrix[1]) {
    // One product over the whole batch needs no matrix for each of its members.
    const Dims batch(std::span(sizes.begin(), sizes.size() - 2));
    return by.multiply(transposed(stacked(transposed(left), batch, by.stream)),
                       stacked(right, batch, by.stream), reshaped(gradient, matrix).value());
  }
  const Tensor each(sizes, gradient.dtype(), gradient.device(), by.stream);
  by.multiply(left, right, each);
  sum_to_size(each, gradient, by.stream);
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

}  // namespace

TensorView factor_gradient(DType dtype, const Dims& sizes, const Dims& strides) {
  return is_column_major(strides) ? transposed(result(dtype, with_last_two_swapped(sizes)))
                                  : result(dtype, sizes);
}

void Multiplier::multiply(const TensorView& left, const TensorView& right,
                          const TensorView& output) const {
  is_tf32 ? matmul_tf32(left, right, output, stream) : matmul(left, right, output, stream);
}

void Multiplier::left_gradient(const TensorView& grad_output, const TensorView& right,
                               const TensorView& grad_left) const {
  const AsMatrices m(grad_left, right, grad_output);
  multiply_and_sum(*this, m.grad, transposed(m.other), m.input);
}

void Multiplier::right_gradient(const TensorView& grad_output, const TensorView& left,
                                const TensorView& grad_right) const {
  const AsMatrices m(left, grad_right, grad_output);
  multiply_and_sum(*this, transposed(m.input), m.grad, m.other);
}

}  // namespace tiletune::ops
