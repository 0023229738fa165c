// Convolution in one and two dimensions, as PyTorch's conv1d and conv2d. The input is (batch,
// channel, sides...), or has no batch. The weight is (outputs, channels of a group, sides...), and
// its rank says how many sides there are.
#pragma once

#include "tiletune/ops.h"

namespace tiletune {

/// Each list has an entry for each side, or one for all of them.
struct ConvolutionOptions {
  Dims stride{1};
  Dims padding{0};
  Dims dilation{1};
  std::int64_t groups = 1;
  /// In place of `padding`, pad so that the output has the input's sides. The stride must be 1.
  bool same_padding = false;
  /// Whether float32 factors may be rounded to 11 significant bits, for the tensor cores.
  bool allows_tf32 = false;
};

Dims convolved_sizes(const Dims& input_sizes, const Dims& weight_sizes,
                     const ConvolutionOptions& options);

void convolution(const TensorView& input, const TensorView& weight, const OptionalTensor& bias,
                 const ConvolutionOptions& options, const TensorView& output, Stream stream = {});

/// Those of the gradients that are given are computed.
void convolution_backward(const TensorView& grad_output, const TensorView& input,
                          const TensorView& weight, const ConvolutionOptions& options,
                          const LinearGradients& gradients, Stream stream = {});

}  // namespace tiletune
