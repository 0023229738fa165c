#pragma once

#include <cstdint>
#include <span>

#include "tiletune/argument.h"

namespace tiletune::detail {

/// The bytes in the widest load or store, beyond which more alignment gains nothing.
inline constexpr int max_alignment = 16;

/// The greatest offset for which a kernel uses 32-bit indices. It leaves a margin, since a tile may
/// overhang the tensor and its coordinates must still fit.
inline constexpr std::int64_t max_32_bit_index = (std::int64_t{1} << 31) - (1 << 24);

/// What a kernel may assume of a tensor: the arguments of `Layout` in
/// kernel_templates/tile/view.cuh. It is coarse, so that one binary serves many shapes.
struct Layout {
  explicit Layout(const TensorView& tensor);
  explicit Layout(const Argument& argument);

  int alignment = max_alignment;
  int unit_dim = -1;
  int multiple = 1;
  unsigned broadcast_dims = 0;
  bool has_32_bit_index = true;
};

inline int address_alignment(const void* address) {
  const auto bits = reinterpret_cast<std::uintptr_t>(address) | max_alignment;
  return static_cast<int>(bits & -bits);
}

/// Returns the tensor without the dimensions along which it is broadcast.
TensorView without_repeats(const TensorView& tensor);

/// The bytes that a call moves if it reads each input and writes each output once.
std::size_t traffic_of(std::span<const Argument> arguments);

/// The first tensor that starts where tensor `index` does, if either is written; otherwise `index`.
inline int first_alias(std::span<const Argument> arguments, int index) {
  const Argument& own = arguments[index];
  for (int other = 0; other < index; ++other) {
    if (arguments[other].tensor.data() == own.tensor.data() && own.tensor.numel() != 0 &&
        (own.is_written() || arguments[other].is_written())) {
      return other;
    }
  }
  return index;
}

}  // namespace tiletune::detail
