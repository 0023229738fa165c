// Products in which each warp works alone, as on every GPU but Hopper they must.
#pragma once

#include "factors.cuh"

namespace tiletune {

enum class Precision {
  full,
  tf32,  ///< Floats may be rounded to 11 significant bits, which lets the tensor cores take them.
};

namespace detail {

template <int Depth, class A, class B, class Sum>
__forceinline__ void dot_narrow(const A& a, B b, Sum& sum) {
  using Spread = typename Sum::Spread;
#pragma unroll
  for (int k = 0; k < Depth; k += sizeof(typename A::T) == 1 ? 32 : 16) {
    unsigned right[Sum::cols / 4][4];
#pragma unroll
    for (int j = 0; j < Sum::cols; j += 4)
      b.load_square(right[j / 4], Spread::warp_col(), {Spread::col_step(j), k});
#pragma unroll
    for (int i = 0; i < Sum::rows; i += 2) {
      unsigned left[4];
      a.load_square(left, Spread::warp_row(), {Spread::row_step(i), k});
#pragma unroll
      for (int j = 0; j < Sum::cols; j += 2)
        hardware::multiply_add<typename A::T, typename B::T>(&sum(i, j), &sum(i + 1, j), left,
                                                             &right[j / 4][j % 4]);
    }
  }
}

template <int Depth, class A, class B, class Sum>
__forceinline__ void dot_wide(A a, B b, Sum& sum) {
  using Spread = typename Sum::Spread;
  using Word = decltype(a.wide_element(0, {}));
#pragma unroll
  for (int k = 0; k < Depth; k += 8) {
    Word right[Sum::cols];
#pragma unroll
    for (int j = 0; j < Sum::cols; ++j)
      right[j] = b.wide_element(Spread::warp_col(), {Spread::col_step(j & -2), k + j % 2 * 4});
#pragma unroll
    for (int i = 0; i < Sum::rows; i += 2) {
      Word left[4];
#pragma unroll
      for (int n = 0; n < 4; ++n)
        left[n] = a.wide_element(Spread::warp_row(), {Spread::row_step(i + n % 2), k + n / 2 * 4});
#pragma unroll
      for (int j = 0; j < Sum::cols; j += 2)
        hardware::multiply_add<typename A::T, typename B::T>(&sum(i, j), &sum(i + 1, j), left,
                                                             &right[j]);
    }
  }
}

/// Sixteen steps of the depth without tensor cores. It takes two at a time, so that neighbours in
/// memory are loaded together whichever way it runs.
template <class A, class B, class Sum>
__forceinline__ void dot_plain(A a, B b, Sum& sum, int first_k) {
  using Spread = typename Sum::Spread;
  using Wide = typename Sum::Element;
  const Place row{Spread::row(0), first_k};
  const Place col{Spread::col(0), first_k};
#pragma unroll
  for (int k = 0; k < 16; k += 2) {
    Wide right[Sum::cols][2];
#pragma unroll
    for (int j = 0; j < Sum::cols; ++j) {
      if constexpr (B::runs_along_depth) {
        const auto pair = b.pair(col, {Spread::col_step(j), k});
        right[j][0] = static_cast<Wide>(pair[0]);
        right[j][1] = static_cast<Wide>(pair[1]);
      } else {
        const auto pair = b.pair(col, {Spread::col_step(j & -2), k + j % 2});
        right[j & -2][j % 2] = static_cast<Wide>(pair[0]);
        right[j | 1][j % 2] = static_cast<Wide>(pair[1]);
      }
    }
#pragma unroll
    for (int i = 0; i < Sum::rows; ++i) {
      const auto one = [&](int n) { return *a.at(row, {Spread::row_step(i), k + n}); };
      const auto left = A::runs_along_depth ? a.pair(row, {Spread::row_step(i), k})
                                            : Vector<typename A::T, 2>::generate(one);
#pragma unroll
      for (int j = 0; j < Sum::cols; ++j) {
        sum(i, j) += static_cast<Wide>(left[0]) * right[j][0];
        sum(i, j) += static_cast<Wide>(left[1]) * right[j][1];
      }
    }
  }
}

template <Precision P, int Depth, class A, class B, class Sum>
__forceinline__ void dot_by_warps(const A& a, B b, Sum& sum) {
  using T = typename A::T;
  using Spread = typename Sum::Spread;
  static_assert(Spread::threads == next_power_of_two(Spread::threads) &&
                    (Spread::warps_across == 1 || Spread::cols == next_power_of_two(Spread::cols)),
                "dot needs 'threads' and the tile's columns to be powers of two");
  if constexpr (!hardware::is_ampere || (is_same<T, float> && P == Precision::full) ||
                (is_float<T> && sizeof(T) == 1 && !hardware::has_float8)) {
#pragma unroll 1
    for (int k = 0; k < Depth; k += 16) dot_plain(a, b, sum, k);
  } else if constexpr (sizeof(T) <= 2) {
    dot_narrow<Depth>(a, b, sum);
  } else {
    dot_wide<Depth>(a, b, sum);
  }
}

}  // namespace detail
}  // namespace tiletune
