// For tests of rules and of compiling, at sizes and on GPUs that are not there.
#pragma once

#include <bit>
#include <cmath>
#include <random>

#include "tiletune/problem.h"

namespace tiletune::test {

inline constexpr std::int64_t hopper_shared_bytes = 232448;

inline Gpu imagined_gpu(int sm, std::int64_t shared_bytes, int sm_count = 132) {
  return {.name = "any",
          .sm = sm,
          .sm_count = sm_count,
          .shared_bytes = shared_bytes,
          .cluster_blocks = sm >= 90 ? 8 : 1};
}

/// Nothing is launched, so the addresses need only be far apart.
inline TensorView imagined_tensor(std::uintptr_t number, DType dtype, const Dims& sizes) {
  return {std::bit_cast<void*>(number << 44), dtype, sizes};
}

/// From 1 up to 2^`bits`, evenly in its logarithm.
inline std::int64_t random_size(std::mt19937& random, double bits) {
  return static_cast<std::int64_t>(std::exp2(std::uniform_real_distribution(0.0, bits)(random)));
}

}  // namespace tiletune::test
