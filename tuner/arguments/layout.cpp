#include "tuner/arguments/layout.h"

#include <numeric>

namespace tiletune::detail {

Layout::Layout(const TensorView& tensor) : alignment(address_alignment(tensor.data())) {
  const int element = size_of(tensor.dtype());
  has_32_bit_index = std::ssize(tensor.extent()) / element <= max_32_bit_index;
  has_32_bit_index &= tensor.numel() <= max_32_bit_index;

  // Sizes that do not fill whole 16-byte vectors all share one binary.
  const std::int64_t last_size = tensor.rank() == 0 ? 1 : tensor.size(-1);
  const auto divisor = static_cast<int>(std::gcd(last_size, std::max(8, max_alignment / element)));
  multiple = divisor * element >= max_alignment ? divisor : 1;

  for (int dim = tensor.rank() - 1; dim >= 0; --dim) {
    const std::int64_t size = tensor.size(dim);
    const std::int64_t stride = tensor.stride(dim);
    if (size == 1) continue;
    if (stride == 1 && unit_dim < 0) {
      unit_dim = dim;
    } else if (stride == 0) {
      broadcast_dims |= 1U << dim;
    } else {
      alignment = static_cast<int>(std::gcd(stride * element, alignment));
    }
  }
}

Layout::Layout(const Argument& argument) : Layout(argument.tensor) {
  if (!argument.has_any_alignment) return;
  alignment = size_of(argument.tensor.dtype());
  multiple = 1;
}

TensorView without_repeats(const TensorView& tensor) {
  Dims sizes = tensor.sizes();
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.stride(dim) == 0) sizes[dim] = std::min<std::int64_t>(sizes[dim], 1);
  }
  return tensor.as_strided(sizes, tensor.strides());
}

std::size_t traffic_of(std::span<const Argument> arguments) {
  std::size_t bytes = 0;
  for (const Argument& argument : arguments) {
    const int passes = (argument.is_read() ? 1 : 0) + (argument.is_written() ? 1 : 0);
    bytes += passes * without_repeats(argument.tensor).numel() * size_of(argument.tensor.dtype());
  }
  return bytes;
}

}  // namespace tiletune::detail
