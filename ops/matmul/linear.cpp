// linear, addmm and addmv: products with something added before they are stored.

#include "ops/elementwise/iteration.h"
#include "ops/matmul/gradients.h"
#include "ops/matmul/product.h"
#include "ops/reduced_dims.h"
#include "ops/shapes.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace ops {
namespace {

/// The right factor of `linear`.
TensorView turned_weight(const Checks& check, const TensorView& weight) {
  if (weight.rank() < 1 || weight.rank() > 2)
    check.fail("weight has sizes {}, and must be a matrix or a vector", to_string(weight.sizes()));
  return weight.rank() == 2 ? transposed(weight) : weight;
}

/// Checks the factors and what is added, and returns the result's sizes.
Dims affine_sizes(const Checks& check, const TensorView& left, const TensorView& right,
                  const OptionalTensor& added) {
  const Dims sizes = product_sizes(check, left, right);
  check.is_float("a factor", left);
  if (right.dtype() != left.dtype() || (added && added->dtype() != left.dtype()))
    check.fail("its tensors must have one type, and only some are {}", name_of(left.dtype()));
  if (added && !broadcasts_to(added->sizes(), sizes)) {
    check.fail("what is added has sizes {}, which do not broadcast to the product's, {}",
               to_string(added->sizes()), to_string(sizes));
  }
  return sizes;
}

/// `Rank` is that of the right factor.
template <int Rank>
Dims added_product_sizes(const TensorView& input, const TensorView& left, const TensorView& right) {
  constexpr Checks check(Rank == 2 ? "addmm" : "addmv");
  if (left.rank() != 2 || right.rank() != Rank) {
    check.fail("the factors have sizes {} and {}, and must be a matrix and a {}",
               to_string(left.sizes()), to_string(right.sizes()), Rank == 2 ? "matrix" : "vector");
  }
  return affine_sizes(check, left, right, input);
}

template <int Rank>
void add_product(const TensorView& input, const TensorView& left, const TensorView& right,
                 double beta, double alpha, const TensorView& output, Stream stream) {
  added_product_sizes<Rank>(input, left, right);
  if (beta == 1 && alpha == 1) return assign(output, matmul(left, right) + input, stream);
  if (beta == 0) return assign(output, matmul(left, right) * alpha, stream);
  assign(output, matmul(left, right) * alpha + input * beta, stream);
}

void scale_in_place(const TensorView& tensor, double factor, Stream stream) {
  if (factor != 1) mul(tensor, factor, tensor, stream);
}

Results like_factor(const Call& c, std::string_view shape, std::string_view strides) {
  return {factor_gradient(c["grad_output"].dtype(), c.list(shape), c.list(strides))};
}

// Each tensor's gradient has a record of its own, so that a factor is saved only if the other needs
// a gradient.

const Registration linear_records[] = {
    Record{.name = "linear",
           .signature = "(Tensor input, Tensor weight, Tensor? bias=None) -> output",
           .results = [](const Call& c) -> Results {
             const TensorView right = turned_weight(c.check(), c["weight"]);
             return {result(right.dtype(),
                            affine_sizes(c.check(), c["input"], right, c.optional("bias")))};
           },
           .launch =
               [](const Call& c) {
                 linear(c["input"], c["weight"], c.optional("bias"), c["output"], c.stream);
               },
           .backward = "linear_input_backward linear_weight_backward linear_bias_backward",
           .autocast = Autocast::lowered_inputs},
    Record{.name = "linear_input_backward",
           .signature =
               "(Tensor grad_output, Tensor weight, int[] input_shape, int[] input_strides) "
               "-> grad_input",
           .results = [](const Call& c) { return like_factor(c, "input_shape", "input_strides"); },
           .launch =
               [](const Call& c) {
                 linear_backward(c["grad_output"], {}, c["weight"], {.input = c["grad_input"]},
                                 c.stream);
               }},
    Record{
        .name = "linear_weight_backward",
        .signature = "(Tensor grad_output, Tensor input, int[] weight_shape, int[] weight_strides) "
                     "-> grad_weight",
        .results = [](const Call& c) { return like_factor(c, "weight_shape", "weight_strides"); },
        .launch =
            [](const Call& c) {
              linear_backward(c["grad_output"], c["input"], {}, {.weight = c["grad_weight"]},
                              c.stream);
            }},
    Record{
        .name = "linear_bias_backward",
        .signature = "(Tensor grad_output, int[] bias_shape) -> grad_bias",
        .results = [](const Call& c) -> Results {
          return {result(c["grad_output"].dtype(), c.list("bias_shape"))};
        },
        .launch = [](const Call& c) { sum_to_size(c["grad_output"], c["grad_bias"], c.stream); }},
};

// addmv names its factors as addmm does, so that the two share a backward pass.
template <int Rank>
constexpr Record added_product_record{
    .name = Rank == 2 ? "addmm" : "addmv",
    .signature =
        "(Tensor input, Tensor mat1, Tensor mat2, *, float beta=1, float alpha=1, out) "
        "-> output",
    .results = [](const Call& c) -> Results {
      return {
          result(c["mat1"].dtype(), added_product_sizes<Rank>(c["input"], c["mat1"], c["mat2"]))};
    },
    .launch =
        [](const Call& c) {
          add_product<Rank>(c["input"], c["mat1"], c["mat2"], c.get<double>("beta"),
                            c.get<double>("alpha"), c["output"], c.stream);
        },
    .backward = "addmm_input_backward addmm_mat1_backward addmm_mat2_backward",
    .autocast = Autocast::lowered_inputs,
    .has_own_function = Rank == 1,
    .serves = Rank == 2 ? "addmm(input, mat1, mat2, beta, alpha)"
                        : "addmv(input, mat1, mat2, beta, alpha)",
    .gains = Gains::if_misaligned,
};

const Registration added_product_records[] = {
    added_product_record<2>,
    added_product_record<1>,
    Record{.name = "addmm_input_backward",
           .signature = "(Tensor grad_output, int[] input_shape, DType input_dtype, float beta) "
                        "-> grad_input",
           .results = gradient_of_input,
           .launch =
               [](const Call& c) {
                 sum_to_size(c["grad_output"], c["grad_input"], c.stream);
                 scale_in_place(c["grad_input"], c.get<double>("beta"), c.stream);
               }},
    Record{.name = "addmm_mat1_backward",
           .signature = "(Tensor grad_output, Tensor mat2, int[] mat1_shape, int[] mat1_strides, "
                        "float alpha) -> grad_mat1",
           .results = [](const Call& c) { return like_factor(c, "mat1_shape", "mat1_strides"); },
           .launch =
               [](const Call& c) {
                 Multiplier{c.check(), c.stream}.left_gradient(c["grad_output"], c["mat2"],
                                                               c["grad_mat1"]);
                 scale_in_place(c["grad_mat1"], c.get<double>("alpha"), c.stream);
               }},
    Record{.name = "addmm_mat2_backward",
           .signature = "(Tensor grad_output, Tensor mat1, int[] mat2_shape, int[] mat2_strides, "
                        "float alpha) -> grad_mat2",
           .results = [](const Call& c) { return like_factor(c, "mat2_shape", "mat2_strides"); },
           .launch =
               [](const Call& c) {
                 Multiplier{c.check(), c.stream}.right_gradient(c["grad_output"], c["mat1"],
                                                                c["grad_mat2"]);
                 scale_in_place(c["grad_mat2"], c.get<double>("alpha"), c.stream);
               }},
};

}  // namespace
}  // namespace ops

void linear(const TensorView& input, const TensorView& weight, const OptionalTensor& bias,
            const TensorView& output, Stream stream) {
  constexpr ops::Checks check("linear");
  const TensorView right = ops::turned_weight(check, weight);
  ops::affine_sizes(check, input, right, bias);
  bias ? assign(output, matmul(input, right) + *bias, stream)
       : matmul(input, right, output, stream);
}

void linear_backward(const TensorView& grad_output, const TensorView& input,
                     const TensorView& weight, const LinearGradients& gradients, Stream stream) {
  const ops::Multiplier by{ops::Checks("linear_backward"), stream};
  const auto check_factors = [&](const TensorView& left, const TensorView& right) {
    by.check.has_sizes("grad_output", grad_output, ops::affine_sizes(by.check, left, right, {}));
  };
  if (gradients.input) {
    const TensorView right = ops::turned_weight(by.check, weight);
    check_factors(*gradients.input, right);
    by.left_gradient(grad_output, right, *gradients.input);
  }
  if (gradients.weight) {
    const TensorView right = ops::turned_weight(by.check, *gradients.weight);
    check_factors(input, right);
    by.right_gradient(grad_output, input, right);
  }
  if (gradients.bias) {
    if (!ops::broadcasts_to(gradients.bias->sizes(), grad_output.sizes()))
      by.check.fail("gradients.bias must broadcast to grad_output");
    ops::sum_to_size(grad_output, *gradients.bias, stream);
  }
}

void addmm(const TensorView& input, const TensorView& mat1, const TensorView& mat2, double beta,
           double alpha, const TensorView& output, Stream stream) {
  ops::add_product<2>(input, mat1, mat2, beta, alpha, output, stream);
}

void addmv(const TensorView& input, const TensorView& mat, const TensorView& vec, double beta,
           double alpha, const TensorView& output, Stream stream) {
  ops::add_product<1>(input, mat, vec, beta, alpha, output, stream);
}

}  // namespace tiletune
