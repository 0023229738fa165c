// The operators. Each computes what its PyTorch namesake does, into an output that the caller
// gives. docs/operators.md lists the forms that each takes.
#pragma once

#include <cstdint>
#include <optional>

#include "tiletune/elementwise.h"
#include "tiletune/matmul.h"
#include "tiletune/rows.h"
#include "tiletune/stream.h"
#include "tiletune/tensor.h"

namespace tiletune {

using OptionalTensor = std::optional<TensorView>;

// No `dims`, or no `dim`, means all of them. The output may lack the reduced dimensions or keep
// them with a size of 1. For sum, mean, cumsum and the softmaxes, its type is PyTorch's `dtype`:
// the input is converted to it first.

void sum(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream = {});
void mean(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream = {});
void amax(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream = {});
void amin(const TensorView& input, const Dims& dims, const TensorView& output, Stream stream = {});
void logsumexp(const TensorView& input, const Dims& dims, const TensorView& output,
               Stream stream = {});
void argmax(const TensorView& input, std::optional<int> dim, const TensorView& output,
            Stream stream = {});
void argmin(const TensorView& input, std::optional<int> dim, const TensorView& output,
            Stream stream = {});

void cumsum(const TensorView& input, int dim, const TensorView& output, Stream stream = {});
void cumsum_backward(const TensorView& grad_output, int dim, const TensorView& grad_input,
                     Stream stream = {});

void softmax(const TensorView& input, int dim, const TensorView& output, Stream stream = {});
void log_softmax(const TensorView& input, int dim, const TensorView& output, Stream stream = {});
void softmax_backward(const TensorView& grad_output, const TensorView& output, int dim,
                      const TensorView& grad_input, Stream stream = {});
void log_softmax_backward(const TensorView& grad_output, const TensorView& output, int dim,
                          const TensorView& grad_input, Stream stream = {});

// `mean` and `rstd` carry what a backward pass needs. They have the input's sizes without
// `normalized_shape`, and are float32, or float64 for a float64 output.

void layer_norm(const TensorView& input, const Dims& normalized_shape, const OptionalTensor& weight,
                const OptionalTensor& bias, double eps, const TensorView& output,
                const OptionalTensor& mean = {}, const OptionalTensor& rstd = {},
                Stream stream = {});
void rms_norm(const TensorView& input, const Dims& normalized_shape, const OptionalTensor& weight,
              double eps, const TensorView& output, const OptionalTensor& rstd = {},
              Stream stream = {});

/// Those that are given are computed.
struct NormGradients {
  OptionalTensor input{};
  OptionalTensor weight{};
  OptionalTensor bias{};
};

void layer_norm_backward(const TensorView& grad_output, const TensorView& input,
                         const Dims& normalized_shape, const OptionalTensor& weight,
                         const TensorView& mean, const TensorView& rstd,
                         const NormGradients& gradients, Stream stream = {});
void rms_norm_backward(const TensorView& grad_output, const TensorView& input,
                       const Dims& normalized_shape, const OptionalTensor& weight,
                       const TensorView& rstd, const NormGradients& gradients, Stream stream = {});

// NaN is the largest value, -0 equals +0, and of equals the first comes first. Indices are int64.
// topk's results are always in order.

void topk(const TensorView& input, std::int64_t k, int dim, bool largest, const TensorView& values,
          const TensorView& indices, Stream stream = {});
void sort(const TensorView& input, int dim, bool descending, const TensorView& values,
          const TensorView& indices, Stream stream = {});
void argsort(const TensorView& input, int dim, bool descending, const TensorView& indices,
             Stream stream = {});

// An index or label that is out of range is skipped. The next call on the stream then throws, or
// synchronize() does.

void scatter_add(const TensorView& input, int dim, const TensorView& index, const TensorView& src,
                 const TensorView& output, Stream stream = {});
void scatter_add_(const TensorView& input, int dim, const TensorView& index, const TensorView& src,
                  Stream stream = {});

void gather(const TensorView& input, int dim, const TensorView& index, const TensorView& output,
            Stream stream = {});
void gather_backward(const TensorView& grad_output, int dim, const TensorView& index,
                     const TensorView& grad_input, Stream stream = {});

// The index of these is a vector, but embedding's may have any sizes.

void index_select(const TensorView& input, int dim, const TensorView& index,
                  const TensorView& output, Stream stream = {});
void index_select_backward(const TensorView& grad_output, int dim, const TensorView& index,
                           const TensorView& grad_input, Stream stream = {});
/// `output` may be `input` itself. The gradient of `source` is an `index_select`, times `alpha`.
void index_add(const TensorView& input, int dim, const TensorView& index, const TensorView& source,
               Scalar alpha, const TensorView& output, Stream stream = {});
void embedding(const TensorView& index, const TensorView& weight, const TensorView& output,
               Stream stream = {});
void embedding_backward(const TensorView& grad_output, const TensorView& index,
                        std::optional<std::int64_t> padding_idx, bool scale_grad_by_freq,
                        const TensorView& grad_weight, Stream stream = {});

enum class ScatterReduction : std::uint8_t { sum, prod, mean, amax, amin };

void scatter_reduce(const TensorView& input, int dim, const TensorView& index,
                    const TensorView& src, ScatterReduction reduce, bool include_self,
                    const TensorView& output, Stream stream = {});
/// Those of the two gradients that are given are computed.
void scatter_reduce_backward(const TensorView& grad_output, const TensorView& input, int dim,
                             const TensorView& index, const TensorView& src,
                             ScatterReduction reduce, bool include_self, const TensorView& output,
                             const OptionalTensor& grad_input, const OptionalTensor& grad_src,
                             Stream stream = {});

// An input's gradient is its own part of the output's.

void cat(std::span<const TensorView> inputs, int dim, const TensorView& output, Stream stream = {});
void stack(std::span<const TensorView> inputs, int dim, const TensorView& output,
           Stream stream = {});

// The rotary embedding turns pairs of a head's elements: (a, b) becomes (a cos - b sin, b cos + a
// sin). `cos` and `sin` have an entry for each element that is turned, and the rest of the head is
// copied. A pair is two neighbours if `interleaved`, and otherwise has one from each half of what
// is turned.

void rotary(const TensorView& x, const TensorView& cos, const TensorView& sin, bool interleaved,
            const TensorView& output, Stream stream = {});
void rotary_backward(const TensorView& grad_output, const TensorView& cos, const TensorView& sin,
                     bool interleaved, const TensorView& grad_x, Stream stream = {});
void rotary_angles_backward(const TensorView& grad_output, const TensorView& x, bool interleaved,
                            const OptionalTensor& grad_cos, const OptionalTensor& grad_sin,
                            Stream stream = {});

// The products of layers. `mm` and `bmm` are `matmul`.

void linear(const TensorView& input, const TensorView& weight, const OptionalTensor& bias,
            const TensorView& output, Stream stream = {});

/// Those that are given are computed.
struct LinearGradients {
  OptionalTensor input{};
  OptionalTensor weight{};
  OptionalTensor bias{};
};

void linear_backward(const TensorView& grad_output, const TensorView& input,
                     const TensorView& weight, const LinearGradients& gradients,
                     Stream stream = {});

/// beta * input + alpha * (mat1 @ mat2). If `beta` is 0, the input is not read.
void addmm(const TensorView& input, const TensorView& mat1, const TensorView& mat2, double beta,
           double alpha, const TensorView& output, Stream stream = {});
void addmv(const TensorView& input, const TensorView& mat, const TensorView& vec, double beta,
           double alpha, const TensorView& output, Stream stream = {});

enum class Reduction : std::uint8_t { none, mean, sum };

void multilabel_margin_loss(const TensorView& input, const TensorView& target, Reduction reduction,
                            const TensorView& output, Stream stream = {});
void multilabel_margin_loss_backward(const TensorView& grad_output, const TensorView& input,
                                     const TensorView& target, Reduction reduction,
                                     const TensorView& grad_input, Stream stream = {});

// The size of `output` is the output size. `samples` is (batch, channel, 2 or 3), in [0, 1).

void fractional_max_pool2d(const TensorView& input, const Dims& kernel_size,
                           const TensorView& samples, const TensorView& output,
                           const OptionalTensor& indices = {}, Stream stream = {});
void fractional_max_pool3d(const TensorView& input, const Dims& kernel_size,
                           const TensorView& samples, const TensorView& output,
                           const OptionalTensor& indices = {}, Stream stream = {});
void fractional_max_pool2d_backward(const TensorView& grad_output, const TensorView& indices,
                                    const TensorView& grad_input, Stream stream = {});
void fractional_max_pool3d_backward(const TensorView& grad_output, const TensorView& indices,
                                    const TensorView& grad_input, Stream stream = {});

}  // namespace tiletune
