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

/// The two operands differ only in which of their dimensions is the depth.
template <class S, bool IsLeft>
struct Factor {
  using T = typename S::Element;
  static constexpr bool runs_along_depth = IsLeft != S::is_column_major;

  const S& tile;

  /// `outer` is a row of the left operand, or a column of the right one.
  __forceinline__ const T* at(int outer, int k) const {
    return runs_along_depth ? tile.at(outer, k) : tile.at(k, outer);
  }

  /// A 16 x 16 square, in the order in which `multiply_add` takes its quarters.
  __forceinline__ void load_square(unsigned (&pairs)[4], int outer, int k) const {
    const int line = lane_id() % 8;
    const int fast = lane_id() / 8 % 2 * 8;
    const int slow = lane_id() / 16 * 8;
    hardware::load_matrices<!runs_along_depth>(
        pairs, at(outer + (IsLeft ? fast : slow) + (runs_along_depth ? line : 0),
                  k + (IsLeft ? slow : fast) + (runs_along_depth ? 0 : line)));
  }

  /// This lane's element of an 8 x 4 rectangle.
  __forceinline__ auto wide_element(int outer, int k) const {
    const T value = *at(outer + lane_id() / 4, k + lane_id() % 4);
    if constexpr (is_same<T, float>) {
      return hardware::round_to_tf32(value);
    } else {
      return value;
    }
  }
};

template <int Depth, class A, class B, class Sum>
__forceinline__ void dot_16_bit(A a, B b, Sum& sum) {
  using Spread = typename Sum::Spread;
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
    unsigned right[Sum::cols / 4][4];
#pragma unroll
    for (int j = 0; j < Sum::cols; j += 4) b.load_square(right[j / 4], Spread::square_col(j), k);
#pragma unroll
    for (int i = 0; i < Sum::rows; i += 2) {
      unsigned left[4];
      a.load_square(left, Spread::square_row(i), k);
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
  using Word = decltype(a.wide_element(0, 0));
#pragma unroll 2
  for (int k = 0; k < Depth; k += 8) {
    Word right[Sum::cols];
#pragma unroll
    for (int j = 0; j < Sum::cols; ++j)
      right[j] = b.wide_element(Spread::square_col(j), k + j % 2 * 4);
#pragma unroll
    for (int i = 0; i < Sum::rows; i += 2) {
      Word left[4];
#pragma unroll
      for (int n = 0; n < 4; ++n)
        left[n] = a.wide_element(Spread::square_row(i + n % 2), k + n / 2 * 4);
#pragma unroll
      for (int j = 0; j < Sum::cols; j += 2)
        hardware::multiply_add<typename A::T>(&sum(i, j), &sum(i + 1, j), left, &right[j]);
    }
  }
}

/// Without tensor cores. It takes two steps of the depth at a time, so that neighbours in memory
/// are loaded together whichever way it runs.
template <int Depth, class A, class B, class Sum>
__forceinline__ void dot_plain(A a, B b, Sum& sum) {
  using Spread = typename Sum::Spread;
  using T = typename A::T;
  using Wide = typename Sum::Element;
  const auto pair_at = [](const T* address) {
    return Vector<T, 2>::template load<2 * sizeof(T)>(address);
  };
#pragma unroll 4
  for (int k = 0; k < Depth; k += 2) {
    Wide right[Sum::cols][2];
#pragma unroll
    for (int j = 0; j < Sum::cols; ++j) {
      if constexpr (B::runs_along_depth) {
        const auto pair = pair_at(b.at(Spread::col(j), k));
        right[j][0] = pair[0];
        right[j][1] = pair[1];
      } else {
        const auto pair = pair_at(b.at(Spread::col(j / 2 * 2), k + j % 2));
        right[j / 2 * 2][j % 2] = pair[0];
        right[j / 2 * 2 + 1][j % 2] = pair[1];
      }
    }
#pragma unroll
    for (int i = 0; i < Sum::rows; ++i) {
      const auto left =
          A::runs_along_depth
              ? pair_at(a.at(Spread::row(i), k))
              : Vector<T, 2>::generate([&](int n) { return *a.at(Spread::row(i), k + n); });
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
  detail::check_factors<A, B, Sum>();
  const detail::Factor<A, true> left{a};
  const detail::Factor<B, false> right{b};
  if constexpr (!hardware::is_ampere || (is_same<T, float> && P == Precision::full)) {
    detail::dot_plain<A::cols>(left, right, sum);
  } else if constexpr (is_16_bit_float<T>) {
    detail::dot_16_bit<A::cols>(left, right, sum);
  } else {
    detail::dot_wide<A::cols>(left, right, sum);
  }
}

}  // namespace tiletune
