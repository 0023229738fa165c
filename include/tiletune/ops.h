// The operators. Each computes what its PyTorch namesake does, into an output that the caller
// gives. docs/operators.md lists the forms that each takes.
#pragma once

#include <cstdint>
#include <optional>

#include "tiletune/elementwise.h"
#include "tiletune/stream.h"
#include "tiletune/tensor.h"

namespace tiletune {

void softmax(const TensorView& input, int dim, const TensorView& output, Stream stream = {});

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

enum class Reduction : std::uint8_t { none, mean, sum };

void multilabel_margin_loss(const TensorView& input, const TensorView& target, Reduction reduction,
                            const TensorView& output, Stream stream = {});
void multilabel_margin_loss_backward(const TensorView& grad_output, const TensorView& input,
                                     const TensorView& target, Reduction reduction,
                                     const TensorView& grad_input, Stream stream = {});

// The size of `output` is the output size. `samples` is (batch, channel, 2 or 3), in [0, 1).

void fractional_max_pool2d(const TensorView& input, const Dims& kernel_size,
                           const TensorView& samples, const TensorView& output,
                           const std::optional<TensorView>& indices = std::nullopt,
                           Stream stream = {});
void fractional_max_pool3d(const TensorView& input, const Dims& kernel_size,
                           const TensorView& samples, const TensorView& output,
                           const std::optional<TensorView>& indices = std::nullopt,
                           Stream stream = {});
void fractional_max_pool2d_backward(const TensorView& grad_output, const TensorView& indices,
                                    const TensorView& grad_input, Stream stream = {});
void fractional_max_pool3d_backward(const TensorView& grad_output, const TensorView& indices,
                                    const TensorView& grad_input, Stream stream = {});

}  // namespace tiletune
