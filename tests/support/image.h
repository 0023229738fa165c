// Tensors of images, for the tests of pools and convolution.
#pragma once

#include "tests/support/lines.h"

namespace tiletune::test {

/// Its sizes are (batch, channel, height, width). It holds integers from -2 to 2, so that sums are
/// exact and maxima tie.
class Image {
 public:
  Image(const Dims& sizes, DType dtype, bool is_channels_last, unsigned seed = 1)
      : memory(is_channels_last ? with_channels_last(sizes) : sizes, dtype),
        view(memory.as_strided(
            sizes, is_channels_last ? Dims{memory.stride(0), 1, memory.stride(1), memory.stride(2)}
                                    : memory.strides())),
        values(random_integers(memory.numel(), 5, seed)) {
    for (double& value : values) value -= 2;
    memory.write(values);
  }

  /// Where an element is in `values`, and in what `memory` reads.
  std::int64_t place(const Dims& at) const {
    return at[0] * view.stride(0) + at[1] * view.stride(1) + at[2] * view.stride(2) +
           at[3] * view.stride(3);
  }
  bool has(const Dims& at) const {
    return at[2] >= 0 && at[2] < view.size(2) && at[3] >= 0 && at[3] < view.size(3);
  }
  Values zeros() const { return Values(values.size()); }

  Array memory;
  TensorView view;
  Values values;

 private:
  static Dims with_channels_last(const Dims& sizes) {
    return {sizes[0], sizes[2], sizes[3], sizes[1]};
  }
};

}  // namespace tiletune::test
