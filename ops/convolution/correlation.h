// What all three passes of a convolution come down to. The input's gradient is a correlation too.
#pragma once

#include <array>

#include "ops/checks.h"
#include "tiletune/convolution.h"

namespace tiletune::ops::convolving {

/// Along one side, an output's tap reads the input at output * stride + origin + tap * dilation.
struct Sweep {
  std::int64_t stride = 1, origin = 0, dilation = 1;
};

/// No tensor is empty. One of the three is written, and the function's name says which.
struct Correlation {
  /// (batch, group, channel, height, width)
  TensorView input, output;
  /// (group, output channel, input channel, height, width)
  TensorView filters;
  std::array<Sweep, 2> sweeps;
  bool allows_tf32 = false;
};

/// `bias` has an element for each channel of each group.
void dense_output(const Correlation& c, const OptionalTensor& bias, Stream stream);
/// The gradient of the filters, where `output` is the output's.
void dense_filters(const Correlation& c, Stream stream);

/// Whether each group has one channel on both sides, and its filter suits a thread's registers.
bool is_depthwise(const Correlation& c);
void depthwise_output(const Correlation& c, const OptionalTensor& bias, Stream stream);
void depthwise_filters(const Correlation& c, Stream stream);

/// `convolved_sizes`, with errors in the caller's name.
Dims sizes_of_output(const Checks& check, const TensorView& input, const TensorView& weight,
                     const ConvolutionOptions& options);

}  // namespace tiletune::ops::convolving
