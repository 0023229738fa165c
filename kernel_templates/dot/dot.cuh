// The product of two shared tiles, warp by warp, on any GPU.
#pragma once

#include "../tile/vector.cuh"
#include "ampere.cuh"
#include "dot_tile.cuh"
#include "shared_tile.cuh"

namespace tiletune {

enum class Precision {
  full,
  tf32,  ///< Floats may be rounded to 11 significant bits, which lets the tensor cores take them.
};

namespace detail {

/// `outer` is a row of the left factor, or a column of the right one.
struct Place {
  int outer, k;
};

/// The two factors differ only in which of their dimensions is the depth.
template <class S, bool IsLeft>
struct Factor {
  using T = typename S::Element;
  static constexpr bool runs_along_depth = IsLeft != S::is_column_major;

  const S& tile;

  /// In elements.
  __forceinline__ static unsigned offset(Place place) {
    return runs_along_depth ? S::offset(place.outer, place.k) : S::offset(place.k, place.outer);
  }

  /// At the sum of two places that have no bit in common. The swizzle of a sum is then the
  /// exclusive or of theirs, so most of a `fixed` place becomes a constant in the load instruction.
  __forceinline__ const T* at(Place own, Place fixed = {}) const {
    constexpr unsigned swizzled_bits = S::panel_bytes - 16;
    const unsigned own_bytes = offset(own) * sizeof(T);
    const unsigned fixed_bytes = offset(fixed) * sizeof(T);
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(tile.elements) +
                                      (own_bytes ^ (fixed_bytes & swizzled_bits)) +
                                      (fixed_bytes & ~swizzled_bits));
  }

  /// A 16 x 16 square, in the order in which `multiply_add` takes its quarters.
  __forceinline__ void load_square(unsigned (&pairs)[4], int own_outer, Place fixed) const {
    const int line = lane_id() % 8;
    const int fast = lane_id() / 8 % 2 * 8;
    const int slow = lane_id() / 16 * 8;
    const Place own{own_outer + (IsLeft ? fast : slow) + (runs_along_depth ? line : 0),
                    (IsLeft ? slow : fast) + (runs_along_depth ? 0 : line)};
    hardware::load_matrices<!runs_along_depth>(pairs, at(own, fixed));
  }

  /// This lane's element of an 8 x 4 rectangle.
  __forceinline__ auto wide_element(int own_outer, Place fixed) const {
    const T value = *at({own_outer + lane_id() / 4, lane_id() % 4}, fixed);
    if constexpr (is_same<T, float>) {
      return hardware::round_to_tf32(value);
    } else {
      return value;
    }
  }

  __forceinline__ Vector<T, 2> pair(Place own, Place fixed) const {
    return Vector<T, 2>::template load<2 * sizeof(T)>(at(own, fixed));
  }
};

template <int Depth, class A, class B, class Sum>
__forceinline__ void dot_16_bit(A a, B b, Sum& sum) {
  using Spread = typename Sum::Spread;
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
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
        hardware::multiply_add<typename A::T>(&sum(i, j), &sum(i + 1, j), left,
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
        hardware::multiply_add<typename A::T>(&sum(i, j), &sum(i + 1, j), left, &right[j]);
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
        right[j][0] = pair[0];
        right[j][1] = pair[1];
      } else {
        const auto pair = b.pair(col, {Spread::col_step(j & -2), k + j % 2});
        right[j & -2][j % 2] = pair[0];
        right[j | 1][j % 2] = pair[1];
      }
    }
#pragma unroll
    for (int i = 0; i < Sum::rows; ++i) {
      const auto one = [&](int n) { return *a.at(row, {Spread::row_step(i), k + n}); };
      const auto left = A::runs_along_depth ? a.pair(row, {Spread::row_step(i), k})
                                            : Vector<typename A::T, 2>::generate(one);
#pragma unroll
      for (int j = 0; j < Sum::cols; ++j) {
        sum(i, j) += Wide{left[0]} * right[j][0];
        sum(i, j) += Wide{left[1]} * right[j][1];
      }
    }
  }
}

template <class A, class B, class Sum>
constexpr void check_factors() {
  static_assert(
      requires { Sum::Spread::warps_down; },
      "the sums must be of a DotTile, or for dot_async a WarpgroupTile");
  static_assert(is_same<typename A::Element, typename B::Element> && is_float<typename A::Element>,
                "the factors of a dot must be floats of one type");
  static_assert(is_same<typename Sum::Element, Compute<typename A::Element>>,
                "the sums of a dot are double for doubles, and otherwise float");
  static_assert(
      A::cols == B::rows && A::cols % 16 == 0 && A::rows == Sum::Spread::rows &&
          B::cols == Sum::Spread::cols,
      "a dot needs tiles of rows x depth and depth x cols, with a multiple of 16 for depth");
}

}  // namespace detail

/// Adds the product of two shared tiles to `sum`, a fragment of a `DotTile`.
template <Precision P = Precision::full, class A, class B, class Sum>
__forceinline__ void dot(const A& a, const B& b, Sum& sum) {
  using T = typename A::Element;
  using Spread = typename Sum::Spread;
  detail::check_factors<A, B, Sum>();
  static_assert(Spread::threads == next_power_of_two(Spread::threads) &&
                    (Spread::warps_across == 1 || Spread::cols == next_power_of_two(Spread::cols)),
                "dot needs `threads` and the tile's columns to be powers of two");
  const detail::Factor<A, true> left{a};
  const detail::Factor<B, false> right{b};
  if constexpr (!hardware::is_ampere || (is_same<T, float> && P == Precision::full)) {
#pragma unroll 1
    for (int k = 0; k < A::cols; k += 16) detail::dot_plain(left, right, sum, k);
  } else if constexpr (is_16_bit_float<T>) {
    detail::dot_16_bit<A::cols>(left, right, sum);
  } else {
    detail::dot_wide<A::cols>(left, right, sum);
  }
}

}  // namespace tiletune
